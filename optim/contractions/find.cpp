// Rules that find contractions, and the gathers and scatters that can join them.
#include "core/never_destroyed.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/products.hpp"
#include "optim/fusion/blocks/tuning.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// Smaller matrices are cheaper to gather than to group.
constexpr std::int64_t least_grouped_elements = 6;

// The sum of what `convert` makes of each product in a value. Empty unless it makes something of all.
Var term_by_term(const Var& value, FunctionRef<Var(const Product&)> convert) {
  Var total;
  for (const Product& product : as_sum_of_products(value)) {
    const Var term = convert(product);
    if (!is_set(term)) return {};
    total = sum_of(total, term);
  }
  return total;
}

// Whether a factor is so large that it had best be made in blocks, as the weights of attention are. Blocks can cut its
// axes only while they are apart, and one contraction would merge those that it sums.
bool is_best_in_blocks(const Labelled& factor, const Labelled& other, const Var& product) {
  const double elements = element_count(factor.value.shape());
  const double rest = std::max(element_count(other.value.shape()), element_count(product.shape()));
  return elements >= blocks::tuning::least_blown_up && elements >= blocks::tuning::reduction * rest;
}

// sum(a * b), where a broadcast makes the product larger than an operand.
Var sum_of_products(const Var& total, Lens) {
  return term_by_term(operands_of(total)[0], [&](const Product& product) {
    const auto& [a, b, all] = product;
    const Labels summed = picked(all, made_by<Reduce>(total)->axes), kept = those_not_in(all, summed);
    const bool is_shared = those_in(those_in(summed, a.labels), b.labels) == summed;
    // Elementwise work of the full size is better fused with the sum than stored for a GEMM.
    const auto could_fuse = [&](const Labelled& x) {
      return x.labels.size() == product.result.size() && op_of(x.value).traits().elementwise && !as_product(x.value);
    };
    if (!is_shared) return declined("a summed axis belongs to only one factor");
    if (could_fuse(product.left) || could_fuse(product.right))
      return declined("a factor is elementwise work that can fuse with the sum");
    if (const Var& whole = operands_of(total)[0]; is_best_in_blocks(a, b, whole) || is_best_in_blocks(b, a, whole))
      return declined(
          "a factor is larger than the product, and merging its axes would keep it from being made in blocks");
    return reshaped(contracted(a, b, kept), total.shape());
  });
}

// One position for each row and head, among matrices that are laid out by position and then by head.
Var flat(const Var& index, const Dim& heads) {
  const Dim rows = product_of(index.shape());
  return heads == 1 ? reshaped(index, {rows})
                    : reshaped(reshaped(index, {rows, 1}) * heads + emit(Iota{heads}), {rows * heads});
}

// Whether a value is another, with only its axes after the first `rows` reshaped.
bool reshapes_behind(const Var& value, std::size_t rows) {
  return made_by<Reshape>(value) != nullptr && value.shape().size() >= rows &&
         part_of(value.shape(), 0, rows) == part_of(operands_of(value)[0].shape(), 0, rows);
}

// The table and the index of w[index], also where the matrices are stored flat and reshaped afterwards.
Vars as_lookup(const Var& value) {
  const Var& gather = made_by<Reshape>(value) != nullptr ? operands_of(value)[0] : value;
  const VarSpan x = operands_of(gather);
  if (made_by<Gather>(gather) == nullptr || x.size() != 2) return {};
  const std::size_t rows = x[1].shape().size();
  if (!gather.is(value) && !reshapes_behind(value, rows)) return {};
  return {reshaped(x[0], joined(Shape{x[0].dim(0)}, part_of(value.shape(), rows))), x[1]};
}

// With each of `rows`, repeated along those that it lacks and `other` has.
Labelled with_rows(const Labelled& x, const Labels& rows, const Labelled& other) {
  const Labels missing = those_not_in(rows, x.labels);
  return {expanded(x.value, joined(extents_with(missing, other), x.value.shape())), joined(missing, x.labels)};
}

// A contraction with w[index], one matrix for each row of the other operand.
Var group_by_gather(const Labelled& gathered, const Labelled& x, const Labelled& result) {
  const Vars lookup = as_lookup(gathered.value);
  if (lookup.empty()) return {};
  const Labels rows = part_of(gathered.labels, 0, lookup[1].shape().size()),
               inner = part_of(gathered.labels, rows.size());
  const Labels summed = those_not_in(inner, result.labels), columns = those_not_in(inner, x.labels);
  const Labels heads = those_in(those_in(inner, x.labels), result.labels),
               own = those_not_in(x.labels, gathered.labels);
  const Labels pooled = those_not_in(rows, result.labels);
  if (rows.empty() || summed.empty() || columns.empty() ||
      elements_with(joined(summed, columns), gathered) < least_grouped_elements)
    return declined("what is gathered is not a matrix of at least 6 elements for each of several rows");
  // Repeating x, or a result for each row that is then summed away, must cost less than gathering would.
  if ((those_in(rows, x.labels) != rows && elements_with(own, x) >= elements_with(columns, gathered)) ||
      (!pooled.empty() && elements_with(own, x) >= elements_with(summed, gathered)))
    return declined("gathering the matrices takes less memory than grouping would");

  const Labels groups = joined(rows, heads), order = joined(joined(groups, own), columns);
  const Var table = grouped_as({lookup[0], joined(Labels{-1}, inner)}, {joined(Labels{-1}, heads), summed, columns});
  const Var each = emit(
      GroupedMatMul{false, table.dim(0)},
      {grouped_as(with_rows(x, rows, gathered), {groups, own, summed}), table, flat(lookup[1], count_with(heads, x))});
  if (pooled.empty()) return ungrouped(each, order, result);
  const Shape shape = joined(extents_with(rows, gathered), extents_with(part_of(order, rows.size()), result));
  return ungrouped(reduced(Combine::sum, reshaped(each, shape), axes_with(pooled, order)), those_not_in(order, pooled),
                   result);
}

// The same for a sum or a scaling of such lookups.
Var group_by_gathers(const Labelled& matrices, const Labelled& x, const Labelled& result, int most_levels = 4) {
  if (Var grouped = group_by_gather(matrices, x, result); is_set(grouped) || most_levels == 0) return grouped;
  const auto part = [&](const Var& inner) {
    return group_by_gathers(before_transposes({inner, matrices.labels}), x, result, most_levels - 1);
  };
  if (const std::optional<Scaling> scaling = as_scaling(matrices.value)) {
    const Var unscaled = part(scaling->inner);
    return is_set(unscaled) ? scaling->of(unscaled) : Var();
  }
  const Op& op = op_of(matrices.value);
  if (!is_function(op, Fn::add) && !is_function(op, Fn::subtract)) return {};
  const Var first = part(operands_of(matrices.value)[0]);
  const Var second = is_set(first) ? part(operands_of(matrices.value)[1]) : Var();
  return is_set(second) ? apply_function(op.as<Apply>()->fn, {first, second}) : Var();
}

Var gathered_product(const Var& value, Lens) {
  const std::optional<Product> product = as_product(value);
  if (!product || !is_float(value.dtype())) return {};
  const Var grouped = group_by_gathers(product->left, product->right, {value, product->result});
  return is_set(grouped) ? grouped : group_by_gathers(product->right, product->left, {value, product->result});
}

// A matrix for each row, added into the one that its index names.
Var scattered_product(const Var& value, Lens) {
  const VarSpan x = operands_of(value);
  if (!made_by<Scatter>(value)->adds || x.size() != 3 || x[2].rank() == 0) return {};
  const std::size_t row_axes = x[2].shape().size();
  const Var& matrices = reshapes_behind(x[1], row_axes) ? operands_of(x[1])[0] : x[1];
  const Var total = term_by_term(matrices, [&](Product product) -> Var {
    auto& [a, b, all] = product;
    const Labelled whole{matrices, all};
    const Labels rows = part_of(all, 0, row_axes),
                 heads = those_in(those_in(part_of(all, row_axes), a.labels), b.labels);
    const Labels inner = those_not_in(part_of(all, row_axes), heads), groups = joined(rows, heads);
    if (inner.empty()) return {};
    if (contains(a.labels, inner.back())) std::swap(a, b);
    const Labels down = those_in(inner, a.labels), across = those_in(inner, b.labels),
                 summed = those_not_in(a.labels, all);
    if (down.empty() || elements_with(inner, whole) < least_grouped_elements) return {};
    const Var sums =
        emit(GroupedMatMul{true, value.dim(0) * count_with(heads, whole)},
             {grouped_as(with_rows(a, rows, whole), {groups, summed, down}),
              grouped_as(with_rows(b, rows, whole), {groups, summed, across}), flat(x[2], count_with(heads, whole))});
    const Var table = reshaped(value, joined(Shape{value.dim(0)}, part_of(matrices.shape(), row_axes)));
    const Labels order = joined(joined(Labels{-1}, heads), joined(down, across));
    return reshaped(ungrouped(sums, order, {table, joined(Labels{-1}, part_of(all, row_axes))}), value.shape());
  });
  return !is_set(total) || uniform_value(x[0]) == 0 ? total : x[0] + total;
}

}  // namespace

const Rewrites& contraction_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"sum-of-products", Accuracy::rounding, "sum", sum_of_products, "sum(a * b) with a broadcast is a contraction"}};
  return rules;
}

const Rewrites& grouping_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"gathered-product", Accuracy::rounding, "contract", gathered_product,
       "a contraction with w[index] is a matmul grouped by the index"},
      {"scattered-product", Accuracy::rounding, "scatter", scattered_product,
       "a product added into w[index] is a matmul grouped by the index"},
  };
  return rules;
}

}  // namespace tenon
