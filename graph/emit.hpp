// Turns a primitive, written as a plain struct, into an Op. The struct has:
//   name()                        which also says what its enum members are
//   infer(x), reference(x, y)     with one Type and one Tensor, or a list of each
//   jvp(given), batch(given)      required, unless it says `differentiated = false`
// The rest are optional. op.hpp says what each means, and what holds without it:
//   what it is      fields(), traits(), identity(), check(form), conditions(node)
//   derivatives     transpose(given), mask_of_result(given), guard(given), hazard(search, x),
//                   sign_of_result(search, x), kink_role(node), total_of(terms)
//   planning        flops(node), elements_read(node, operand), reduced_axes(), operand_axes(node, axis),
//                   view(x, x_shape), unroll(given)
#pragma once

#include "graph/form.hpp"
#include "graph/node.hpp"

namespace tenon {

// For leaves, and for what the optimiser makes after all derivatives have been taken.
template <class T>
concept NeverDifferentiated = !T::differentiated;

template <class T>
concept HasDefinition = requires(const T& composite) { composite.definition; };

[[noreturn]] void fail_not_linear(std::string_view op_name);

std::optional<std::vector<int>> default_operand_axes(const Node& node, int axis);

// For costs: see `estimate`.
double element_count(const Shape& shape);
double flops_in(const Body& body);

template <class T>
class OpOf final : public Op {
 public:
  explicit OpOf(T primitive) : self_(std::move(primitive)) {
    kind_ = &kind_of<T>;
    primitive_ = &self_;
    if constexpr (requires { self_.fields(); }) fields_ = self_.fields();
    if constexpr (requires { self_.traits(); }) traits_ = self_.traits();
    if constexpr (requires { self_.identity(); }) identity_ = self_.identity();
    if constexpr (HasDefinition<T>) definition_ = &self_.definition;
  }

  std::string_view name() const override { return self_.name(); }
  Types infer(const Vars& x) const override { return as_list<Type>(self_.infer(x)); }
  std::shared_ptr<Op> clone() const override { return std::make_shared<OpOf>(self_); }

  void check(const Form& form) const override {
    if constexpr (requires { self_.check(form); }) {
      self_.check(form);
    } else {
      form.operands(1);
    }
  }

  Shape conditions(const Node& node) const override {
    if constexpr (requires { self_.conditions(node); }) return self_.conditions(node);
    return {};
  }

  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const override {
    if constexpr (requires { self_.reference(x, y, evaluator); }) {
      self_.reference(x, y, evaluator);
    } else if constexpr (requires { self_.reference(x, y); }) {
      self_.reference(x, y);
    } else {
      self_.reference(x, y[0]);
    }
  }

  // Forward mode goes through a composite's definition, and never asks this of it.
  Vars jvp(const Jvp& given) const override {
    if constexpr (NeverDifferentiated<T> || HasDefinition<T>) {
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

  Var mask_of_result(const Masking& given) const override {
    if constexpr (requires { self_.mask_of_result(given); }) return self_.mask_of_result(given);
    return {};
  }

  void guard(Guarding& given) const override {
    if constexpr (requires { self_.guard(given); }) self_.guard(given);
  }

  std::optional<Hazard> hazard(HazardSearch& search, VarSpan x) const override {
    if constexpr (requires { self_.hazard(search, x); }) return self_.hazard(search, x);
    return std::nullopt;
  }

  std::optional<Sign> sign_of_result(HazardSearch& search, VarSpan x) const override {
    if constexpr (requires { self_.sign_of_result(search, x); }) return self_.sign_of_result(search, x);
    return std::nullopt;
  }

  KinkRole kink_role(const Node& node) const override {
    if constexpr (requires { self_.kink_role(node); }) return self_.kink_role(node);
    return traits_.view ? KinkRole::moves : KinkRole::none;
  }

  Var total_of(const Var& terms) const override {
    if constexpr (requires { self_.total_of(terms); }) return self_.total_of(terms);
    return terms;
  }

  double flops(const Node& node) const override {
    if constexpr (requires { self_.flops(node); }) return self_.flops(node);
    return traits_.elementwise ? element_count(node.types[0].shape) : 0;
  }

  std::optional<double> elements_read(const Node& node, std::size_t operand) const override {
    if constexpr (requires { self_.elements_read(node, operand); }) return self_.elements_read(node, operand);
    return std::nullopt;
  }

  std::vector<int> reduced_axes() const override {
    if constexpr (requires { self_.reduced_axes(); }) return self_.reduced_axes();
    return {};
  }

  std::optional<std::vector<int>> operand_axes(const Node& node, int axis) const override {
    if constexpr (requires { self_.operand_axes(node, axis); }) return self_.operand_axes(node, axis);
    return default_operand_axes(node, axis);
  }

  std::optional<View> view(const View& x, const Shape& x_shape) const override {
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
