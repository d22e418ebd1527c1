#include "runtime/kernel/unroller.hpp"

#include "core/array.hpp"
#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/unrolling.hpp"

namespace tenon::ir {

namespace {

// An op may take a part of a table whose length is a size, but cannot go over all of it.
bool has_numbers_to_unroll(const Node& node) {
  for (std::size_t i = 0; i < node.operands.size(); ++i)
    if (!is_known(node.operands[i].shape()) && !node.op->elements_read(node, i)) return false;
  return std::ranges::all_of(node.types, [](const Type& type) { return is_known(type.shape); });
}

}  // namespace

Unrolled Unrolled::in_registers(DType dtype, const Shape& shape, Values elements) {
  return {dtype, shape, View::dense(shape), std::make_shared<const Values>(std::move(elements))};
}

Unrolled Unrolled::in_memory(DType dtype, const Shape& shape, const Shape& strides, Address first) {
  return {dtype, shape, View{0, strides}, nullptr, std::move(first)};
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
    if (const Dim* whole = std::get_if<Dim>(&value)) return cast(builder_.extent(*whole), dtype);
    return cast(builder_.constant(f64, std::bit_cast<Word>(std::get<double>(value))), dtype);
  }
  Element apply(Fn fn, const ElementList& operands) override { return builder_.apply(fn, operands); }
  Element cast(Element x, DType dtype) override { return builder_.cast(x, dtype); }
  Element select(Element condition, Element then, Element otherwise) override {
    return builder_.select(condition, then, otherwise);
  }

  void require(Element condition, Element position, std::function<void(std::int64_t, Sizes)> refuse) override {
    builder_.check(condition, position, [origin = node.origin, refuse](std::int64_t bad, Sizes sizes) {
      const Site site(origin);
      refuse(bad, sizes);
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

bool Unroller::affords_each(const Shape& shape) {
  has_given_up_ = has_given_up_ || !is_known(shape);
  return affords(estimate(product_of(shape)));
}

Value Unroller::element_of(const Unrolled& tensor, const Extents& index) {
  const Dim position = tensor.view.position_of(index);
  if (tensor.registers) return (*tensor.registers)[static_cast<std::size_t>(extent_of(position))];
  return builder_.load(builder_.moved(tensor.memory, position));
}

Values Unroller::elements_of(const Unrolled& tensor) {
  Values elements;
  if (affords_each(tensor.shape))
    for_each_index(extents_of(tensor.shape),
                   [&](const Extents& index) { elements.push_back(element_of(tensor, index)); });
  return elements;
}

void Unroller::copy(const Unrolled& to_memory, const Unrolled& from) {
  if (!affords_each(from.shape)) return;
  for_each_index(extents_of(from.shape), [&](const Extents& index) {
    const Value element = element_of(from, index);
    builder_.store(builder_.moved(to_memory.memory, to_memory.view.position_of(index)), element);
  });
}

Unrolled Unroller::in_scratch(DType dtype, const Shape& shape) {
  const std::size_t array = builder_.add_scratch(dtype, extent_of(product_of(shape)));
  return Unrolled::in_memory(dtype, shape, View::dense(shape).strides, {array});
}

Unrolled Unroller::addressable(const Unrolled& tensor) {
  if (!tensor.registers) return tensor;
  // What is broadcast is stored once.
  Unrolled distinct = tensor;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis)
    if (tensor.view.strides[axis] == 0) distinct.shape[axis] = tensor.shape[axis] == 0 ? 0 : 1;
  Unrolled stored = in_scratch(tensor.dtype, distinct.shape);
  copy(stored, distinct);
  stored.shape = tensor.shape;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis)
    if (tensor.view.strides[axis] == 0) stored.view.strides[axis] = 0;
  return stored;
}

Unrolled Unroller::row_of(Unrolled in_memory, Value position, std::int64_t sign) {
  in_memory.memory = builder_.moved(in_memory.memory, position, builder_.extent(sign * in_memory.view.strides[0]));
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

Unrolled Unroller::uniform(const Full& full) {
  const Value value = is_known(full.value) ? builder_.constant(full.element())
                                           : builder_.cast(builder_.extent(std::get<Dim>(full.value)), full.dtype);
  Unrolled all = Unrolled::in_registers(full.dtype, {}, {value});
  all.shape = full.shape;
  all.view.strides.assign(all.shape.size(), 0);
  return all;
}

Unrolled Unroller::viewed(const Node& node, Unrolled x) {
  std::optional<View> view = node.op->view(x.view, x.shape);
  if (!view) {
    x = Unrolled::in_registers(x.dtype, x.shape, elements_of(x));
    view = node.op->view(x.view, x.shape);
  }
  has_given_up_ = has_given_up_ || !view || (x.registers && !(view->offset.known() && is_known(view->strides)));
  x.view = view.value_or(x.view);
  x.shape = node.types[0].shape;
  return x;
}

Unrolleds Unroller::results_of(const Node& node, Unrolleds operands) {
  const Op& op = *node.op;
  if (const Full* full = op.as<Full>()) return {uniform(*full)};
  if (const Constant* known = op.as<Constant>()) return {constant(known->value)};
  if (op.traits().view) return {viewed(node, std::move(operands[0]))};
  if (op.is<Loop>()) return loop_results(node, operands);
  if (op.is<Branch>()) return branch_results(node, operands);
  ForOp given(*this, node, std::move(operands));
  if (!has_numbers_to_unroll(node) || !op.unroll(given)) has_given_up_ = true;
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
