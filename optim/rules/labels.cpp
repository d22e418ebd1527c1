// Picking one element of each row, by a label, is a mask. As a mask it fuses with the work on those rows.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/products.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// The elements of positions that come from `arange` or a constant, or none.
Extents fixed_positions(const Var& positions) {
  Var source = positions;
  while (op_of(source).traits().view || made_by<CheckIndex>(source) != nullptr) source = operands_of(source)[0];
  if (made_by<Iota>(source) == nullptr && made_by<Constant>(source) == nullptr && made_by<Full>(source) == nullptr)
    return {};
  if (uses_sizes(Body{{}, {positions}})) return {};
  try {
    return evaluate({{}, {positions}}, {})[0].to_vector<std::int64_t>();
  } catch (const IndexError&) {
    return {};
  }
}

// Of positions that come from `arange` through views, how they run over it. That needs no numbers for extents.
std::optional<View> as_view_of_count(const Var& positions) {
  if (made_by<Iota>(positions) != nullptr) return View::dense(positions.shape());
  const auto* check = made_by<CheckIndex>(positions);
  if (check == nullptr && !op_of(positions).traits().view) return std::nullopt;
  const Var& operand = operands_of(positions)[0];
  std::optional<View> view = as_view_of_count(operand);
  if (!view || check == nullptr) return view ? op_of(positions).view(*view, operand.shape()) : view;
  const Var source = under_views(operand);
  return made_by<Iota>(source) != nullptr && source.dim(0) == check->extent ? view : std::nullopt;
}

// Whether, in row-major order, they are those of each place of `rows` along one axis.
bool counts_along(const Var& positions, const Shape& rows, int axis) {
  if (is_known(rows)) {
    const Extents found = fixed_positions(positions);
    return !found.empty() && found == fixed_positions(positions_along(rows, axis));
  }
  const std::optional<View> view = as_view_of_count(positions);
  const std::optional<View> by_row = view ? view->reshaped(positions.shape(), rows) : view;
  const auto steps_rightly = [&](int other) {
    return at(rows, other) == 1 || at(by_row->strides, other) == (other == axis ? 1 : 0);
  };
  return by_row && by_row->offset == 0 &&
         std::ranges::all_of(axis_range(0, static_cast<int>(rows.size())), steps_rightly);
}

struct Mask {
  Var is_picked;
  int axis;
  Shape rows;  // With 1 on that axis.
};

// Where the positions name one element along some axis for each place on the others, in order.
std::optional<Mask> as_mask(const Shape& shape, const Vars& positions) {
  const int rank = static_cast<int>(shape.size());
  if (positions.size() != shape.size() || rank < 2 || !is_nonempty(shape)) return std::nullopt;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const Shape rows = with_item(shape, axis, 1);
    const auto counts_rows = [&](int other) { return counts_along(at(positions, other), rows, other); };
    if (product_of(rows) == product_of(positions[0].shape()) &&
        std::ranges::all_of(other_axes({axis}, rank), counts_rows))
      return Mask{reshaped(at(positions, axis), rows) == positions_along(shape, axis), axis, rows};
  }
  return std::nullopt;
}

Var gather_as_mask(const Var& picked, Lens) {
  const Var& table = operands_of(picked)[0];
  const Var rows = as_scaling(table).value_or(Scaling{table, {}}).inner;
  if (made_by<Softmax>(rows) == nullptr) return declined("it does not pick from a softmax or a log-softmax");
  const std::optional<Mask> mask = as_mask(table.shape(), part_of(operands_of(picked), 1));
  if (!mask || mask->axis != made_by<Softmax>(rows)->axis) return declined("it does not pick once from each row");
  return reshaped(reduced(Combine::sum, where(mask->is_picked, table, 0), {mask->axis}), picked.shape());
}

Var scatter_as_mask(const Var& value, Lens) {
  const VarSpan x = operands_of(value);
  if (uniform_value(x[0]) != 0 || !is_float(value.dtype())) return declined("it does not scatter floats into zeros");
  const std::optional<Mask> mask = as_mask(value.shape(), part_of(x, 2));
  if (!mask) return declined("it does not write once to each row");
  return where(mask->is_picked, reshaped(x[1], mask->rows), x[0]);
}

}  // namespace

const Rewrites& label_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"gather-as-mask", Accuracy::rounding, "gather", gather_as_mask, "one label for each row of a softmax is a mask"},
      {"scatter-as-mask", Accuracy::rounding, "scatter", scatter_as_mask, "one value for each row of zeros is a mask"},
  };
  return rules;
}

}  // namespace tenon
