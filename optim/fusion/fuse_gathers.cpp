// Rows that are gathered, scaled and added to other rows need never be formed: that is a sparse matrix times a dense
// one. It is a graph convolution, a bag of embeddings, and the gradient of either.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

struct ScaledRows {
  Var gathered;
  Var weights;  // One for each row. Empty for none.
};

// Empty unless it is the same along each row. `rows` is the shape of the axes that count the rows.
Var one_for_each_row(const Var& factor, const Shape& rows) {
  if (const Full* number = made_by<Full>(factor)) return full(number->value, {number->dtype, rows}, Typing::strong);
  if (made_by<Broadcast>(factor) == nullptr) return {};
  const Var& source = operands_of(factor)[0];
  const Shape padded = joined(Shape(factor.shape().size() - source.shape().size(), 1), source.shape());
  if (product_of(part_of(padded, rows.size())) != 1) return {};
  return expanded(reshaped(source, part_of(padded, 0, rows.size())), rows);
}

std::optional<ScaledRows> as_scaled_rows(const Var& value, const Shape& rows, int most_factors) {
  const VarSpan x = operands_of(value);
  if (made_by<Gather>(value) != nullptr)
    return x.size() == 2 && x[1].shape() == rows ? std::optional(ScaledRows{value, {}}) : std::nullopt;
  if (most_factors == 0 || !is_function(op_of(value), Fn::multiply)) return std::nullopt;
  for (const std::size_t side : {0U, 1U}) {
    const Var weights = one_for_each_row(x[1 - side], rows);
    if (std::optional<ScaledRows> inner =
            is_set(weights) ? as_scaled_rows(x[side], rows, most_factors - 1) : std::nullopt)
      return ScaledRows{inner->gathered, is_set(inner->weights) ? inner->weights * weights : weights};
  }
  return std::nullopt;
}

Var fuse_gather(const Var& total, Lens) {
  constexpr int most_factors = 3;
  // Below this, a loop around it does better as one kernel.
  constexpr double least_elements = 4096;
  const VarSpan x = operands_of(total);
  if (!made_by<Scatter>(total)->adds || !is_float(total.dtype()) || x.size() != 3 || !is_nonempty(x[1].shape()) ||
      element_count(x[1].shape()) < least_elements)
    return {};
  if (element_count(x[1].shape()) < element_count(total.shape()))
    return declined("the rows are fewer than their places, so a scatter that writes in place costs less");
  const Shape& rows = x[2].shape();
  const std::optional<ScaledRows> scaled = as_scaled_rows(x[1], rows, most_factors);
  if (!scaled) return declined("what is added is not gathered rows, each times one number");
  const VarSpan gathered = operands_of(scaled->gathered);
  if (!is_nonempty(gathered[0].shape()) || !is_nonempty(total.shape())) return {};
  const Var weights = is_set(scaled->weights) ? scaled->weights : full(1.0, {total.dtype(), rows}, Typing::strong);
  const Shape flat{product_of(rows)};
  return emit(FusedScatter{},
              {x[0], gathered[0], reshaped(weights, flat), reshaped(gathered[1], flat), reshaped(x[2], flat)});
}

}  // namespace

const Rewrites& gather_fusion_rules() {
  static const NeverDestroyed<Rewrites> rules{{"fuse-gather", Accuracy::rounding, "scatter", fuse_gather,
                                               "rows that are gathered, scaled and added to others are never formed"}};
  return rules;
}

Vars fuse_gathers(const Vars& outputs, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  return graph.uses<Scatter>() && graph.uses<Gather>() ? rewrite(outputs, {&gather_fusion_rules()[0]}, context)
                                                       : outputs;
}

}  // namespace tenon
