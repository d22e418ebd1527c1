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

// Gathered matrices and outer products. A product can take these as they are written, and never form them.
bool is_best_left_unformed(const Var& value);

// Floats, negated, or times or over a scalar that is not known to be 0, NaN or infinite.
struct Scaling {
  Var inner, scale;
  bool divides = false;

  static Scaling negation(DType dtype, const Var& of = {}) { return {of, full(-1.0, {dtype, {}})}; }
  // The same scaling of something else.
  Var of(const Var& x) const;
};
std::optional<Scaling> as_scaling(const Var& value);

// The products that add up to a value, as in an R-op, with signs and scales on their smaller factors. None if it has
// any other term.
std::vector<Product> as_sum_of_products(const Var& value);

// For costs: see `estimate`.
inline std::int64_t elements_in(const Var& value) { return estimate(product_of(value.shape())); }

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
inline Dim count_with(const Labels& wanted, const Labelled& x) { return product_of(extents_with(wanted, x)); }
// For costs: see `estimate`.
inline std::int64_t elements_with(const Labels& wanted, const Labelled& x) { return estimate(count_with(wanted, x)); }

// With one axis for each group of labels.
Var grouped_as(const Labelled& x, const std::vector<Labels>& groups);
// The way back: `x` holds these labels in row-major order, and becomes like `target`.
Var ungrouped(const Var& x, const Labels& order, const Labelled& target);

}  // namespace tenon
