// Gamma draws, and the beta and Dirichlet draws that are ratios of them. The work is in f64.
//
// Marsaglia and Tsang's method: for a shape a of 1 or more, take d = a - 1/3, a normal z and t = z / (3 sqrt(d)). Then
// d (1 + t)^3 is nearly gamma, and is exactly so after rejecting at most 1 in 20. A smaller shape takes a draw for a +
// 1, times u^(1 / a).
#include <tenon/control.hpp>
#include <tenon/random.hpp>

#include "ops/custom_rules.hpp"
#include "ops/primitives/views.hpp"
#include "ops/statistics/domains.hpp"
#include "ops/statistics/gamma_slope.hpp"

namespace tenon {
namespace {

using distributions::not_a_number;

// log1p(t) - t + t^2 / 2 - t^3 / 3. A huge shape multiplies it, and then t is tiny.
Var log1p_remainder(const Var& t) {
  const Var series = square(square(t)) * (-0.25 + t * (0.2 + t * (-1.0 / 6 + t / 7)));
  return where(abs(t) < 1e-3, series, log1p(t) - t * (1 - t * (0.5 - t / 3)));
}

// Each round proposes a t for every element, and keeps the first that is accepted. A million take about five rounds.
Var accepted_t(Rng& rng, const Var& d) {
  constexpr int most_rounds = 64;  // An element is rejected so often once in 1e83 draws.
  const Var step = rsqrt(d) / 3;
  const auto propose = [&](const Vars& kept) -> Vars {
    const Var t = rng.normal(d.shape(), f64) * step;
    const Var accepts = (t > -1) & (rng.uniform(d.shape(), f64) < exp(d * (3 * log1p_remainder(t))));
    return {where(isnan(kept[0]) & accepts, t, kept[0])};
  };
  const auto any_left = [](const Vars& kept) { return any_true(isnan(kept[0])); };
  return while_loop(any_left, propose, {full(not_a_number, type_of(d), Typing::strong)}, most_rounds)[0];
}

// The draw is base * exp(exponent). Neither has a derivative.
struct Factors {
  Var base, exponent;
};

// Each shape is positive and finite, or NaN.
Factors drawn_factors(Rng& rng, const Var& shapes) {
  const Var a = emit(StopGradient{}, {shapes}), d = where(a < 1, a + 1, a) - 1.0 / 3;
  const Var root = 1 + accepted_t(rng, where(isnan(d), 1, d));
  return {d * (root * square(root)), where(a < 1, log1p(-rng.uniform(a.shape(), f64)) / a, 0)};
}

Var as_shapes(const Var& concentration, const Shape& shape) {
  return expanded(distributions::valid_if_positive(as_dtype(concentration, f64)), shape);
}

Var log_draws(Rng& rng, const Var& concentration, const Shape& shape) {
  const Var shapes = as_shapes(concentration, shape);
  const Factors factors = drawn_factors(rng, shapes);
  const Var drawn = log(factors.base) + factors.exponent;
  return with_rop([&](const Vars&) { return Var(drawn); },
                  [](const Vars& a, const Var& log_x, const Vars& da) { return da[0] * gamma_slope(a[0], log_x); },
                  {shapes});
}

// Not the exponential of log_draws, which would lose the last digits, where all of a huge shape's spread is.
Var draws(Rng& rng, const Var& concentration, const Shape& shape) {
  const Var shapes = as_shapes(concentration, shape);
  const Factors factors = drawn_factors(rng, shapes);
  const Var drawn = factors.base * exp(factors.exponent);
  const auto rop = [](const Vars& a, const Var& x, const Vars& da) {
    return da[0] * where(x == 0, 0, x * gamma_slope(a[0], log(x)));
  };
  return with_rop([&](const Vars&) { return Var(drawn); }, rop, {shapes});
}

DType result_dtype(std::optional<DType> asked, const Vars& parameters) {
  if (!asked) return hardened(promoted(parameters, true)[0]).dtype();
  if (!is_float(*asked)) fail<TypeError>("random numbers are f32 or f64, not {}", name_of(*asked));
  return *asked;
}

}  // namespace

Var Rng::gamma(Operand concentration, Shape shape, std::optional<DType> dtype) {
  const Site site("gamma", {{"concentration", concentration}});
  return as_dtype(draws(*this, *concentration, shape), result_dtype(dtype, {*concentration}));
}

Var Rng::log_of_gamma(Operand concentration, Shape shape, std::optional<DType> dtype) {
  const Site site("log_of_gamma", {{"concentration", concentration}});
  return as_dtype(log_draws(*this, *concentration, shape), result_dtype(dtype, {*concentration}));
}

Var Rng::beta(Operand a, Operand b, Shape shape, std::optional<DType> dtype) {
  const Site site("beta", {{"a", a}, {"b", b}});
  const Var first = log_draws(*this, *a, shape), second = log_draws(*this, *b, shape);
  return as_dtype(times_sigmoid(1, first - second), result_dtype(dtype, {*a, *b}));
}

Var Rng::dirichlet(Operand concentration, Shape shape, std::optional<DType> dtype) {
  const Site site("dirichlet", {{"concentration", concentration}});
  if (concentration->rank() == 0) fail<ShapeError>("the concentration needs an axis of classes");
  shape.push_back(concentration->dim(-1));
  return as_dtype(softmax(log_draws(*this, *concentration, shape)), result_dtype(dtype, {*concentration}));
}

}  // namespace tenon
