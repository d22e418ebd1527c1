// Log-densities of vectors, and of one class among several.
#include <tenon/distributions.hpp>
#include <tenon/linalg.hpp>

#include <cmath>
#include <numbers>

#include "ops/linalg.hpp"
#include "ops/primitives/views.hpp"
#include "ops/statistics/domains.hpp"
#include "ops/statistics/saddle_point.hpp"

namespace tenon::distributions {
namespace {

// The two, in one float dtype. Only their leading axes may broadcast.
Vars as_vectors(const Var& first, const Var& second) {
  if (first.rank() == 0 || second.rank() == 0) fail<ShapeError>("a scalar has no last axis for the vectors to lie on");
  if (first.dim(-1) != second.dim(-1) && (first.dim(-1) == 1 || second.dim(-1) == 1))
    fail<ShapeError>("the vectors have {} and {} elements", str(first.dim(-1)), str(second.dim(-1)));
  return as_reals({first, second});
}

// Loose enough for probabilities that were made in f32, or printed to five places.
Var is_off_simplex(const Var& p) { return any_true(p < 0, -1) | (abs(sum(p, -1) - 1) > 1e-4); }

Var valid_if_probabilities(const Var& p) {
  return valid_if(expand_dims(!(is_off_simplex(p) | isnan(sum(p, -1))), -1), p);
}

// sum(p) - 1. The saddle-point forms need it to have the usual derivatives off the simplex. A large total multiplies
// it, so its value is 0 where it is only rounding.
Var excess_of(const Var& p) {
  const Var excess = sum(p, -1) - 1;
  return excess - emit(StopGradient{}, {choose(1 + excess / 16 == 1, excess, 0)});
}

// NaN for a row in which no class is possible, or one is infinitely likely.
Var log_probabilities(const Var& logits) {
  const Var is_valid = any_true(logits > -infinity, -1, keepdims) & all_true(logits < infinity, -1, keepdims);
  return valid_if(is_valid, log_softmax(logits));
}

// Labels that share a row read it where it is, so nothing has the size of labels times classes.
Var at_labels(const Var& rows, const Var& labels) {
  const Shape batch = part_of(rows.shape(), 0, rows.shape().size() - 1);
  if (batch == labels.shape()) return squeeze(take_along_axis(rows, expand_dims(labels, -1), -1), -1);
  const Var starts = reshaped(arange(product_of(batch)), batch) * rows.dim(-1);
  return reshaped(rows, {product_of(rows.shape())})[starts + labels];
}

// `rows_from` makes a number for each class, and `log_of` turns the one that a label picks into its log-probability.
Var categorical(const Var& label, const Var& parameter, Var (*rows_from)(const Var&), Var (*log_of)(const Var&)) {
  if (parameter.rank() == 0 || parameter.dim(-1) == 0) fail<ShapeError>("the last axis must hold at least one class");
  const Var wrong = is_no_count(label, label.dtype()) | (label >= parameter.dim(-1));
  const Var picked = at_labels(rows_from(as_float(hardened(parameter))), as_dtype(choose(wrong, 0, label), i64));
  const Var formula = log_of(picked);
  return log_density(formula, wrong | (formula == -infinity), {picked, label});
}

struct Counts {
  Var each, total, wrong;
};

Counts counts_from(const Var& real, DType original) {
  const Var wrong = is_no_count(real, original), each = choose(wrong, 0, real);
  return {each, sum(each, -1), any_true(wrong, -1)};
}

}  // namespace

Var categorical_logpmf(Operand label, const Probability& probability) {
  const Site site("categorical_logpmf", {{"label", label}, {"probability", probability.value}});
  return categorical(*label, *probability.value, valid_if_probabilities, [](const Var& p) { return log(p); });
}

Var categorical_logpmf(Operand label, const Logit& logit) {
  const Site site("categorical_logpmf", {{"label", label}, {"logit", logit.value}});
  return categorical(*label, *logit.value, log_probabilities, [](const Var& log_p) { return log_p; });
}

Var multinomial_logpmf(Operand counts, const Probability& probability) {
  const Site site("multinomial_logpmf", {{"counts", counts}, {"probability", probability.value}});
  const Vars real = as_vectors(*counts, *probability.value);
  const auto [k, total, wrong] = counts_from(real[0], counts->dtype());
  const Var p = valid_if_probabilities(real[1]);
  const Var formula = sum(poisson_term(k, expand_dims(total, -1) * p), -1) - poisson_peak(total) + total * excess_of(p);
  return log_density(formula, wrong | any_true((p == 0) & (k > 0), -1), {sum(p, -1)});
}

Var multinomial_logpmf(Operand counts, const Logit& logit) {
  const Site site("multinomial_logpmf", {{"counts", counts}, {"logit", logit.value}});
  const Vars real = as_vectors(*counts, *logit.value);
  const auto [k, total, wrong] = counts_from(real[0], counts->dtype());
  const Var log_p = log_probabilities(real[1]);
  const Var formula = sum(poisson_term_of_log(k, log_p, expand_dims(total, -1)), -1) - poisson_peak(total);
  return log_density(formula, wrong | any_true((log_p == -infinity) & (k > 0), -1), {sum(log_p, -1)});
}

Var dirichlet_logpdf(Operand x, Operand concentration) {
  const Site site("dirichlet_logpdf", {{"x", x}, {"concentration", concentration}});
  const Vars real = as_vectors(*x, *concentration);
  const Var shapes = valid_if_positive(real[1]), total = sum(shapes, -1);
  const Var outside = is_off_simplex(real[0]) | any_true((real[0] == 0) & (shapes > 1), -1);
  const Var inside = choose(expand_dims(outside, -1), 1, real[0]);
  const Var apart = sum(gamma_term(inside, shapes, expand_dims(total, -1)), -1);
  return log_density(apart - gamma_term(ones_like(total), total, total) + total * excess_of(inside), outside, {total});
}

Var multivariate_normal_logpdf(Operand x, Operand mean, const CholeskyFactor& factor) {
  const Site site("multivariate_normal_logpdf", {{"x", x}, {"mean", mean}, {"factor", factor.value}});
  if (x->rank() == 0) fail<ShapeError>("a scalar has no last axis for the vectors to lie on");
  const Vars real = promoted({*x, *mean, *factor.value}, true);
  const Var lower = linalg::checked_square(real[2]), distance = real[0] - real[1];
  const Dim size = lower.dim(-1);
  if (x->dim(-1) != size) fail<ShapeError>("x has {} elements but the factor has {} rows", str(x->dim(-1)), str(size));

  // A zero on the diagonal would make the solve throw.
  const Var own = diagonal(moved_axis(moved_axis(lower, lower.rank() - 1, 0), lower.rank() - 1, 0));
  const Var pivots = valid_if_positive(own), log_determinant = sum(log(pivots), -1);
  const Var solvable = choose(expand_dims(isnan(log_determinant), {-2, -1}), eye(size, lower.dtype()), lower);

  const Var is_infinite = abs(distance) == infinity;
  const Var z = linalg::solve_triangular(solvable, expand_dims(choose(is_infinite, 0, distance), -1));
  const Var formula =
      -0.5 * sum(square(z), {-2, -1}) - (log_determinant + 0.5 * std::log(2 * std::numbers::pi) * Operand(size));
  return log_density(formula, any_true(is_infinite, -1) & !isnan(formula), {log_determinant});
}

}  // namespace tenon::distributions
