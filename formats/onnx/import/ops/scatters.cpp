// Ops that write to parts of a tensor.
#include "ops/scatters.hpp"

#include "formats/onnx/import/translations.hpp"
#include "ops/primitives/indexing.hpp"

namespace tenon::onnx {
namespace {

// Input 0, with input 2 written at these positions on its leading axes.
Var written_at(const Call& call, const Vars& positions) {
  const Var& base = call[0];
  const Var values = agreeing(call[2], joined(positions[0].shape(), part_of(base.shape(), positions.size())));
  const std::string reduction = call.text("reduction", "none");
  // It is built in any case, since that checks the operands.
  Var replaced = emit(Scatter{false}, joined(Vars{base, values}, positions));
  if (reduction == "none") return replaced;
  const Combine extreme = reduction == "max" ? Combine::max : Combine::min;
  return scatter_combined(reduction == "add"   ? Combine::sum
                          : reduction == "mul" ? Combine::prod
                                               : extreme,
                          base, values, positions);
}

// On the other axes, the positions may cover only the start of the data.
Var scatter_elements(const Call& call) {
  const Var &base = call[0], &indices = call.of_rank(1, base.rank());
  const int along = call.axis(base.rank(), 0);
  Vars positions;
  for (int axis = 0; axis < base.rank(); ++axis) {
    if (axis == along) {
      positions.push_back(checked_positions(indices, base.dim(axis), true));
    } else if (is_nonnegative(base.dim(axis) - indices.dim(axis))) {
      positions.push_back(positions_along(indices.shape(), axis));
    } else {
      const Var line = positions_along(with_item(Shape(base.shape().size(), 1), axis, indices.dim(axis)), axis);
      positions.push_back(expanded(checked_positions(line, base.dim(axis), false), indices.shape()));
    }
  }
  return written_at(call, positions);
}

// The last axis of the indices holds a position on each of the data's leading axes.
Var scatter_by_index(const Call& call) {
  const Var &base = call[0], &indices = call[1];
  const std::optional<std::int64_t> depth = indices.dim(-1).known();
  if (!depth || *depth < 1 || *depth > base.rank())
    refuse("its indices of {} do not fit its data of {}", str(indices.shape()), str(base.shape()));
  Vars positions;
  for (int axis = 0; axis < *depth; ++axis)
    positions.push_back(checked_positions(indices[{ellipsis, axis}], base.dim(axis), true));
  return written_at(call, positions);
}

}  // namespace

Translations scatter_ops() {
  return {
      {"Scatter", scatter_elements, "axis"},
      {"ScatterElements", scatter_elements, "axis reduction=none|add|mul|max|min"},
      {"ScatterND", scatter_by_index, "reduction=none|add|mul|max|min"},
  };
}

}  // namespace tenon::onnx
