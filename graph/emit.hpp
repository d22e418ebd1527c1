// Turns a primitive, written as a plain struct, into an Op. The struct has:
//   name()                        which also says what its enum members are
//   infer(x), reference(x, y)     with one Type and one Tensor, or a list of each
//   jvp(given), batch(given)      required, unless it says `differentiated = false`
// and where they apply: fields(), traits(), identity(), transpose(given), view(x, x_shape), unroll(given).
#pragma once

#include "graph/node.hpp"

namespace tenon {

// For leaves, and for what the optimiser makes after all derivatives have been taken.
template <class T>
concept NeverDifferentiated = !T::differentiated;

[[noreturn]] void fail_not_linear(std::string_view op_name);

template <class T>
class OpOf final : public Op {
 public:
  explicit OpOf(T primitive) : self_(std::move(primitive)) {
    kind_ = &kind_of<T>;
    primitive_ = &self_;
    if constexpr (requires { self_.fields(); }) fields_ = self_.fields();
    if constexpr (requires { self_.traits(); }) traits_ = self_.traits();
    if constexpr (requires { self_.identity(); }) identity_ = self_.identity();
  }

  std::string_view name() const override { return self_.name(); }
  Types infer(const Vars& x) const override { return as_list<Type>(self_.infer(x)); }
  std::shared_ptr<Op> clone() const override { return std::make_shared<OpOf>(self_); }

  void reference(const Tensors& x, const Tensors& y) const override {
    if constexpr (requires { self_.reference(x, y); }) {
      self_.reference(x, y);
    } else {
      self_.reference(x, y[0]);
    }
  }

  Vars jvp(const Jvp& given) const override {
    if constexpr (NeverDifferentiated<T>) {
      fail<GraphError>("{} cannot be differentiated", name());
    } else {
      return as_list<Var>(self_.jvp(given));
    }
  }

  Vars batch(const Batching& given) const override {
    if constexpr (NeverDifferentiated<T>) {
      fail<GraphError>("{} cannot be batched", name());
    } else {
      return as_list<Var>(self_.batch(given));
    }
  }

  Vars transpose(const Transposing& given) const override {
    if constexpr (requires { self_.transpose(given); }) {
      return as_list<Var>(self_.transpose(given));
    } else {
      fail_not_linear(name());
    }
  }

  std::optional<View> view(const View& x, const Extents& x_shape) const override {
    if constexpr (requires { self_.view(x, x_shape); }) return self_.view(x, x_shape);
    return std::nullopt;
  }

  bool unroll(Unrolling& given) const override {
    if constexpr (requires { self_.unroll(given); }) return self_.unroll(given);
    return false;
  }

 private:
  template <class Item>
  static std::vector<Item> as_list(std::vector<Item> items) {
    return items;
  }
  template <class Item>
  static std::vector<Item> as_list(Item item) {
    std::vector<Item> items;
    items.push_back(std::move(item));
    return items;
  }

  T self_;
};

template <class T>
OpPtr make_op(T primitive) {
  return std::make_shared<OpOf<T>>(std::move(primitive));
}

template <class T>
Var emit(T primitive, Vars operands = {}, Typing typing = Typing::inherited) {
  return output_of(make_node(make_op(std::move(primitive)), std::move(operands), typing));
}

template <class T>
Vars emit_all(T primitive, Vars operands) {
  return outputs_of(make_node(make_op(std::move(primitive)), std::move(operands), Typing::strong));
}

}  // namespace tenon
