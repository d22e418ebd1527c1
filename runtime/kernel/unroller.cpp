#include "runtime/kernel/unroller.hpp"

#include "core/array.hpp"
#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/unrolling.hpp"

namespace tenon::ir {

Unrolled Unrolled::in_registers(DType dtype, const Extents& shape, Values elements) {
  return {dtype, shape, View{0, dense_strides(shape)}, std::make_shared<const Values>(std::move(elements))};
}

Unrolled Unrolled::in_memory(DType dtype, const Extents& shape, const Extents& strides, Address first) {
  return {dtype, shape, {0, strides}, nullptr, std::move(first)};
}

// What one op's `unroll` works with.
class Unroller::ForOp final : public Unrolling {
 public:
  ForOp(Unroller& unroller, const Node& unrolled, Unrolleds operands)
      : Unrolling(unrolled), unroller_(unroller), builder_(unroller.builder_), operands_(std::move(operands)) {}

  Element at(std::size_t operand, const Extents& index) override {
    return unroller_.element_of(operands_[operand], index);
  }

  Element at(std::size_t operand, const ElementList& leading, const Extents& rest) override {
    Extents known;
    for (const Element position : leading)
      if (const std::optional<std::int64_t> number = builder_.known(position)) known.push_back(*number);
    if (known.size() == leading.size()) return at(operand, joined(known, rest));
    Unrolled row = operands_[operand] = unroller_.addressable(operands_[operand]);
    for (const Element position : leading) row = unroller_.row_of(std::move(row), position);
    return unroller_.element_of(row, rest);
  }

  Element number(const Scalar& value, DType dtype) override {
    if (const Dim* whole = std::get_if<Dim>(&value)) return cast(builder_.integer(extent_of(*whole)), dtype);
    return cast(builder_.constant(f64, std::bit_cast<Word>(std::get<double>(value))), dtype);
  }
  Element apply(Fn fn, const ElementList& operands) override { return builder_.apply(fn, operands); }
  Element cast(Element x, DType dtype) override { return builder_.cast(x, dtype); }
  Element select(Element condition, Element then, Element otherwise) override {
    return builder_.select(condition, then, otherwise);
  }

  void require(Element condition, Element position, std::function<void(std::int64_t)> refuse) override {
    builder_.check(condition, position, [origin = node.origin, refuse](std::int64_t bad) {
      const Site site(origin);
      refuse(bad);
    });
  }

  bool affords(std::int64_t work) override { return unroller_.affords(work); }
  void set_result(ElementList elements) override {
    results = {Unrolled::in_registers(result_dtype(), result_shape(), std::move(elements))};
  }
  bool define_as(const Body& body) override {
    results = unroller_.results_of(body, operands_);
    return !unroller_.has_given_up();
  }

  Unrolleds results;

 private:
  Unroller& unroller_;
  Builder& builder_;
  Unrolleds operands_;
};

bool Unroller::affords(std::int64_t work) {
  has_given_up_ = has_given_up_ || work > budget_ - builder_.cost_so_far();
  return !has_given_up_;
}

Value Unroller::element_of(const Unrolled& tensor, const Extents& index) {
  const std::int64_t position = tensor.view.offset + offset_of(index, tensor.view.strides);
  if (tensor.registers) return (*tensor.registers)[static_cast<std::size_t>(position)];
  Address address = tensor.memory;
  address.offset += position;
  return builder_.load(address);
}

Values Unroller::elements_of(const Unrolled& tensor) {
  Values elements;
  if (affords(count_of(tensor.shape)))
    for_each_index(tensor.shape, [&](const Extents& index) { elements.push_back(element_of(tensor, index)); });
  return elements;
}

void Unroller::copy(const Unrolled& to_memory, const Unrolled& from) {
  if (!affords(count_of(from.shape))) return;
  for_each_index(from.shape, [&](const Extents& index) {
    Address address = to_memory.memory;
    address.offset += to_memory.view.offset + offset_of(index, to_memory.view.strides);
    builder_.store(address, element_of(from, index));
  });
}

Unrolled Unroller::in_scratch(DType dtype, const Extents& shape) {
  return Unrolled::in_memory(dtype, shape, dense_strides(shape), {builder_.add_scratch(dtype, count_of(shape))});
}

Unrolled Unroller::addressable(const Unrolled& tensor) {
  if (!tensor.registers) return tensor;
  // What is broadcast is stored once.
  Unrolled distinct = tensor;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis)
    if (tensor.view.strides[axis] == 0) distinct.shape[axis] = std::min<std::int64_t>(tensor.shape[axis], 1);
  Unrolled stored = in_scratch(tensor.dtype, distinct.shape);
  copy(stored, distinct);
  stored.shape = tensor.shape;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis)
    if (tensor.view.strides[axis] == 0) stored.view.strides[axis] = 0;
  return stored;
}

Unrolled Unroller::row_of(Unrolled in_memory, Value position, std::int64_t sign) {
  in_memory.memory = builder_.moved(in_memory.memory, position, builder_.integer(sign * in_memory.view.strides[0]));
  in_memory.shape.erase(in_memory.shape.begin());
  in_memory.view.strides.erase(in_memory.view.strides.begin());
  return in_memory;
}

Unrolled Unroller::constant(const Tensor& value) {
  Values elements;
  const std::int64_t count = count_of(value.shape()), bytes = size_of(value.dtype());
  for (std::int64_t i = 0; i < count && affords(count); ++i)
    elements.push_back(builder_.constant(wrap_bytes(array_of(value).data + i * bytes, {}, value.dtype())));
  return Unrolled::in_registers(value.dtype(), value.shape(), std::move(elements));
}

Unrolled Unroller::viewed(const Node& node, Unrolled x) {
  std::optional<View> view = node.op->view(x.view, x.shape);
  if (!view) {
    x = Unrolled::in_registers(x.dtype, x.shape, elements_of(x));
    view = node.op->view(x.view, x.shape);
  }
  has_given_up_ = has_given_up_ || !view;
  x.view = view.value_or(x.view);
  x.shape = extents_of(node.types[0].shape);
  return x;
}

Unrolleds Unroller::results_of(const Node& node, Unrolleds operands, const Unrolleds& destinations) {
  const Op& op = *node.op;
  if (const Full* number = op.as<Full>()) {
    Unrolled uniform = constant(number->element());
    uniform.shape = extents_of(number->shape);
    uniform.view.strides.assign(uniform.shape.size(), 0);
    return {uniform};
  }
  if (const Constant* known = op.as<Constant>()) return {constant(known->value)};
  if (op.traits().view) return {viewed(node, std::move(operands[0]))};
  if (op.is<Loop>()) return loop_results(node, operands, destinations);
  if (op.is<Branch>()) return branch_results(node, operands);
  ForOp given(*this, node, std::move(operands));
  if (!op.unroll(given)) has_given_up_ = true;
  return std::move(given.results);
}

Unrolleds Unroller::results_of(const Body& body, const Unrolleds& arguments) {
  ValueMap<Unrolled> tensors;
  tensors.set(body.parameters, arguments);
  for (const NodePtr& node : topological_order(body.results)) {
    if (has_given_up_) break;
    if (!node->op->is<Input>()) tensors.set(*node, results_of(*node, tensors[node->operands]));
  }
  return has_given_up_ ? Unrolleds() : tensors[body.results];
}

}  // namespace tenon::ir
