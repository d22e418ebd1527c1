#include "autodiff/sparsity/constants.hpp"

#include "core/array.hpp"
#include "graph/evaluator.hpp"
#include "ops/primitives/contraction.hpp"

namespace tenon::sparsity {
namespace {

struct HoldsNames {
  bool operator()(const auto*) const { return false; }
  bool operator()(const Dim* extent) const { return !extent->known(); }
  bool operator()(const Shape* shape) const { return !is_known(*shape); }
  bool operator()(const Scalar* scalar) const { return !is_known(*scalar); }
};

Tensor viewed(const Tensor& x, Extents shape, Extents strides, std::int64_t offset = 0) {
  const Array& array = array_of(x);
  return tensor_of(
      {array.dtype, std::move(shape), std::move(strides), array.data + offset * size_of(array.dtype), array.buffer});
}

Tensor everywhere(const Tensor& number, const Shape& shape) {
  return viewed(number, extents_of(shape), Extents(shape.size(), 0));
}

Tensors evaluated(const Node& node, const Tensors& x) {
  const Op& op = *node.op;
  const Type& type = node.types[0];
  if (const auto* stored = op.as<Constant>()) return {stored->value};
  if (const auto* uniform = op.as<Full>()) return {everywhere(uniform->element(), type.shape)};
  if (op.traits().view && node.types.size() == 1)
    if (const std::optional<View> view = op.view({0, x[0].strides()}, x[0].shape()))
      return {viewed(x[0], extents_of(type.shape), extents_of(view->strides), extent_of(view->offset))};
  if (op.traits().elementwise && std::ranges::all_of(x, is_one_number)) {
    Tensors numbers;
    for (const Tensor& operand : x) numbers.push_back(type.shape.empty() ? operand : viewed(operand, {}, {}));
    const Tensor result = allocate_tensor({}, type.dtype);
    op.reference(numbers, {result});
    return {type.shape.empty() ? result : everywhere(result, type.shape)};
  }
  return Evaluator().reference_results(node, x);
}

}  // namespace

bool is_foldable(const Node& node) {
  const Op& op = *node.op;
  if (op.traits().opaque || op.definition() != nullptr) return false;
  if (!std::ranges::all_of(node.types, [](const Type& type) { return is_known(type.shape); })) return false;
  if (std::ranges::any_of(op.fields(), [](const Field& field) { return std::visit(HoldsNames(), field.value); }))
    return false;
  // The reference code of products and factorisations is slow, and of floats only the zeros are likely to matter.
  double elements = element_count(node.types[0].shape);
  for (const Var& operand : node.operands) elements += element_count(operand.shape());
  constexpr double most_flops_for_an_element = 8;
  return !is_float(node.types[0].dtype) ||
         (!op.is<Contract>() && op.flops(node) <= most_flops_for_an_element * elements);
}

Tensors folded(const Node& node, const Tensors& operands) {
  try {
    return evaluated(node, operands);
  } catch (const Error&) {
    return {};
  }
}

bool is_one_number(const Tensor& tensor) {
  const Array& array = array_of(tensor);
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis)
    if (array.shape[axis] == 0 || (array.shape[axis] > 1 && array.strides[axis] != 0)) return false;
  return true;
}

Tensor row_of(const Tensor& stack, std::size_t position) {
  return viewed(stack, part_of(stack.shape(), 1), part_of(stack.strides(), 1),
                static_cast<std::int64_t>(position) * stack.strides()[0]);
}

}  // namespace tenon::sparsity
