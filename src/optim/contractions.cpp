// Rules that find contractions, and the gathers and scatters that can join them.
#include "core/array.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "optim/grouped.hpp"
#include "optim/products.hpp"
#include "optim/rules.hpp"

namespace tenon {
namespace {

// Smaller matrices are cheaper to gather than to group.
constexpr std::int64_t least_grouped_elements = 6;

// What `convert` makes of a value, or the sum of what it makes of each term of one, as in an R-op.
Var term_by_term(const Var& value, FunctionRef<Var(const Product&, const Var& term)> convert, int most_levels = 3) {
  if (const std::optional<Product> product = as_product(value)) return convert(*product, value);
  const Labelled inner = before_transposes({value, axis_range(0, value.rank())});
  if (most_levels == 0 || !is_function(op_of(inner.value), Fn::add)) return {};
  const auto convert_term = [&](std::size_t i) {
    const Var term = permuted(operands_of(inner.value)[i], axes_with(axis_range(0, value.rank()), inner.labels));
    return term_by_term(term, convert, most_levels - 1);
  };
  const Var first = convert_term(0), second = is_set(first) ? convert_term(1) : Var();
  return is_set(second) ? first + second : Var();
}

// sum(a * b), where a broadcast makes the product larger than an operand.
Var sum_of_products(const Var& total, Lens) {
  return term_by_term(operands_of(total)[0], [&](const Product& product, const Var&) {
    const auto& [a, b, all] = product;
    const Labels summed = picked(all, made_by<Reduce>(total)->axes), kept = those_not_in(all, summed);
    const bool is_shared = those_in(those_in(summed, a.labels), b.labels) == summed;
    // Elementwise work of the full size is better fused with the sum than stored for a GEMM.
    const auto could_fuse = [&](const Labelled& x) {
      return x.labels.size() == product.result.size() && op_of(x.value).traits().elementwise && !as_product(x.value);
    };
    return is_shared && !could_fuse(product.left) && !could_fuse(product.right)
               ? reshaped(contracted(a, b, kept), total.shape())
               : Var();
  });
}

Var flat(const Var& index) { return reshaped(index, {product_of(index.shape())}); }

// With each of `rows`, repeated along those that it lacks and `other` has.
Labelled with_rows(const Labelled& x, const Labels& rows, const Labelled& other) {
  const Labels missing = those_not_in(rows, x.labels);
  return {expanded(x.value, joined(extents_with(missing, other), x.value.shape())), joined(missing, x.labels)};
}

// A contraction with w[index], one matrix for each row of the other operand.
Var group_by_gather(const Labelled& gathered, const Labelled& x, const Labelled& result) {
  const Vars& operands = operands_of(gathered.value);
  if (made_by<Gather>(gathered.value) == nullptr || operands.size() != 2) return {};
  const Labels rows = part_of(gathered.labels, 0, operands[1].shape().size()),
               inner = part_of(gathered.labels, rows.size());
  const Labels summed = those_not_in(inner, result.labels), columns = those_not_in(inner, x.labels);
  const Labels own = those_not_in(x.labels, gathered.labels);
  if (rows.empty() || summed.empty() || columns.empty() || count_with(inner, gathered) < least_grouped_elements ||
      those_in(rows, result.labels) != rows || !those_in(those_in(inner, x.labels), result.labels).empty())
    return {};
  // Repeating x must cost less than gathering would.
  if (those_in(rows, x.labels) != rows && count_with(own, x) >= count_with(columns, gathered)) return {};
  const Labelled table{operands[0], joined(Labels{-1}, inner)};
  const Vars grouped{grouped_as(with_rows(x, rows, gathered), {rows, own, summed}),
                     grouped_as(table, {{-1}, summed, columns}), flat(operands[1])};
  return ungrouped(emit(GroupedMatMul{false, operands[0].dim(0)}, grouped), joined(joined(rows, own), columns), result);
}

Var gathered_product(const Var& value, Lens) {
  const std::optional<Product> product = as_product(value);
  if (!product || !is_float(value.dtype())) return {};
  const Var grouped = group_by_gather(product->left, product->right, {value, product->result});
  return is_set(grouped) ? grouped : group_by_gather(product->right, product->left, {value, product->result});
}

// A matrix for each row, added into the one that its index names.
Var scattered_product(const Var& value, Lens) {
  const Vars& x = operands_of(value);
  if (!made_by<Scatter>(value)->adds || x.size() != 3 || !is_float(value.dtype())) return {};
  const Var total = term_by_term(x[1], [&](Product product, const Var& term) -> Var {
    auto& [a, b, all] = product;
    const Labels rows = part_of(all, 0, x[2].shape().size()), inner = part_of(all, rows.size());
    if (rows.empty() || inner.empty() || !those_in(those_in(inner, a.labels), b.labels).empty()) return {};
    if (contains(a.labels, inner.back())) std::swap(a, b);
    const Labels down = those_in(inner, a.labels), across = those_in(inner, b.labels),
                 summed = those_not_in(a.labels, all);
    if (down.empty() || count_with(inner, {term, all}) < least_grouped_elements) return {};
    const Vars grouped{grouped_as(with_rows(a, rows, {term, all}), {rows, summed, down}),
                       grouped_as(with_rows(b, rows, {term, all}), {rows, summed, across}), flat(x[2])};
    const Labels order = joined(joined(Labels{-1}, down), across);
    return ungrouped(emit(GroupedMatMul{true, value.dim(0)}, grouped), order, {value, joined(Labels{-1}, inner)});
  });
  return !is_set(total) || uniform_value(x[0]) == 0 ? total : x[0] + total;
}

}  // namespace

void GroupedMatMul::reference(const Tensors& x, const Tensor& y) const {
  const Extents matrices{x[2].size(), x[0].shape()[2], x[1].shape()[2]};
  const Tensor each = allocate_tensor(matrices, y.dtype());
  if (scatters) {
    Contract{{0, 1, 2}, {0, 1, 3}, {0, 2, 3}}.reference({x[0], x[1]}, each);
    Scatter{true}.reference({Tensor::zeros(y.shape(), y.dtype()), each, x[2]}, y);
  } else {
    Gather::reference({x[1], x[2]}, each);
    MatMul::reference({x[0], each}, y);
  }
}

const Rewrites& contraction_rules() {
  static const Rewrites rules{{"sum-of-products", Accuracy::rounding, "sum", sum_of_products}};
  return rules;
}

const Rewrites& grouping_rules() {
  static const Rewrites rules{
      {"gathered-product", Accuracy::rounding, "contract", gathered_product},
      {"scattered-product", Accuracy::rounding, "scatter", scattered_product},
  };
  return rules;
}

}  // namespace tenon
