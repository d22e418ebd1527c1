// Seeing a value as a sum of products of two operands, however it is spelled.
#pragma once

#include "core/function_ref.hpp"
#include "ops/primitives/contraction.hpp"

namespace tenon {

struct Product {
  Labelled left, right;
  Labels result;
};

// A contraction, or an elementwise product of broadcasts, with the transposes around either undone.
std::optional<Product> as_product(const Var& value);

// The one number that fills `value`, as a scalar. Empty if there is none, or it is known to be 0, NaN or infinite.
Var scale_in(const Var& value);

// The same elements, from before any transposes.
Labelled before_transposes(Labelled x);

Labels those_of(Labels labels, FunctionRef<bool(int)> keep);
inline Labels those_in(const Labels& labels, const Labels& other) {
  return those_of(labels, [&](int label) { return contains(other, label); });
}
inline Labels those_not_in(const Labels& labels, const Labels& other) {
  return those_of(labels, [&](int label) { return !contains(other, label); });
}

// The axes that carry the wanted labels, in their order.
AxisList axes_with(const Labels& wanted, const Labels& own);
inline Shape extents_with(const Labels& wanted, const Labelled& x) {
  return picked(x.value.shape(), axes_with(wanted, x.labels));
}
inline std::int64_t count_with(const Labels& wanted, const Labelled& x) {
  return extent_of(product_of(extents_with(wanted, x)));
}

// With one axis for each group of labels.
Var grouped_as(const Labelled& x, const std::vector<Labels>& groups);
// The way back: `x` holds these labels in row-major order, and becomes like `target`.
Var ungrouped(const Var& x, const Labels& order, const Labelled& target);

}  // namespace tenon
