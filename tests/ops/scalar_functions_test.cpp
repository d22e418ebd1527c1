// Every public scalar function, compiled, against the C library in long double.
// `--gtest_output=xml` records the worst error of each.
#include <cmath>
#include <numbers>

#include "cpu/harness.hpp"
#include "support/check.hpp"
#include "support/exact_normal.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using Exact = long double;
constexpr Exact allowed_ulp = 4;

struct Sweep {
  std::string name;
  int arity;
  Var (*build)(const Var& a, const Var& b);
  Exact (*exact)(Exact a, Exact b);
  // Where the result cancels, the error is counted in ulps of this size instead, if it is the greater.
  Exact (*floor)(Exact a, Exact b) = [](Exact, Exact) { return 0.0L; };
};

Exact exact_logaddexp(Exact a, Exact b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  if (std::isinf(a) && a == b) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

Exact exact_mod(Exact a, Exact b) {
  const Exact rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0L, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

Exact exact_floor_divide(Exact a, Exact b) {
  if (b == 0) return a / b;
  const Exact rest = std::fmod(a, b), whole = std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return whole == 0 ? std::copysign(0.0L, a / b) : whole;
}

Exact exact_lgamma(Exact a) {
  int sign = 0;
  return ::lgammal_r(a, &sign);
}

// By the recurrence, up to where the asymptotic series is exact. Negative numbers are reflected.
Exact exact_digamma(Exact a) {
  constexpr Exact pi = std::numbers::pi_v<Exact>;
  if (a < 0) return a == std::round(a) ? nan : exact_digamma(1 - a) - pi / std::tan(pi * (a - std::round(a)));
  Exact sum = 0;
  for (int step = 199; step >= 0; --step) sum += 1 / (step == 0 ? a : a + step);
  const Exact z = a + 200, u = 1 / (z * z);
  return std::log(z) - 1 / (2 * z) - u * (1 / 12.0L - u * (1 / 120.0L - u / 252)) - sum;
}

#define ROW(name, arity, graph, ...)                                                 \
  Sweep {                                                                            \
    #name, arity, [](const Var& a, [[maybe_unused]] const Var& b) { return graph; }, \
        [](Exact a, [[maybe_unused]] Exact b) -> Exact { return __VA_ARGS__; }       \
  }
#define UNARY(name, ...) ROW(name, 1, name(a), __VA_ARGS__)
#define BINARY(name, ...) ROW(name, 2, name(a, b), __VA_ARGS__)
#define AS_IN_C(name) UNARY(name, std::name(a))

std::vector<Sweep> sweeps() {
  Sweep gelu_row = UNARY(gelu, a == -inf ? -0.0L : a * std::erfc(-a / std::numbers::sqrt2_v<Exact>) / 2);
  gelu_row.floor = [](Exact a, Exact) { return a < -1 ? 0.125L : 0; };
  Sweep lgamma_row = UNARY(lgamma, exact_lgamma(a));
  lgamma_row.floor = [](Exact a, Exact) { return a < 0 ? 1.0L : 0; };
  Sweep logaddexp_row = BINARY(logaddexp, exact_logaddexp(a, b));
  logaddexp_row.floor = [](Exact a, Exact b) { return std::max(a, b) < 0 ? std::min(-std::max(a, b), 1.0L) : 0; };
  Sweep digamma_row = UNARY(digamma, exact_digamma(a));
  digamma_row.floor = [](Exact a, Exact) { return a < 0 ? 1 + std::log1p(-a) : 0.02L; };
  // clang-format off
  return {
      ROW(add, 2, a + b, a + b), ROW(subtract, 2, a - b, a - b), ROW(negative, 1, -a, -a),
      ROW(multiply, 2, a * b, a * b), ROW(divide, 2, a / b, a / b), UNARY(square, a * a),
      BINARY(mod, exact_mod(a, b)), BINARY(floor_divide, exact_floor_divide(a, b)),
      BINARY(maximum, std::isnan(a) || a > b ? a : b), BINARY(minimum, std::isnan(a) || a < b ? a : b),
      ROW(less, 2, a < b, a < b), ROW(less_equal, 2, a <= b, a <= b),
      ROW(greater, 2, a > b, a > b), ROW(greater_equal, 2, a >= b, a >= b),
      ROW(equal, 2, a == b, a == b), ROW(not_equal, 2, a != b, a != b), AS_IN_C(isnan), AS_IN_C(isfinite),
      AS_IN_C(abs), AS_IN_C(floor), AS_IN_C(ceil), UNARY(round, std::nearbyint(a)),
      UNARY(sign, a > 0 ? 1 : a < 0 ? -1 : a), UNARY(relu, a <= 0 ? 0 : a),
      AS_IN_C(sqrt), UNARY(rsqrt, 1 / std::sqrt(a)), BINARY(pow, std::pow(a, b)),
      AS_IN_C(exp), AS_IN_C(expm1), AS_IN_C(log), AS_IN_C(log1p), AS_IN_C(log2), logaddexp_row,
      AS_IN_C(sin), AS_IN_C(cos), AS_IN_C(tan), AS_IN_C(asin), AS_IN_C(acos), AS_IN_C(atan),
      BINARY(atan2, std::atan2(a, b)), AS_IN_C(sinh), AS_IN_C(cosh), AS_IN_C(tanh),
      AS_IN_C(asinh), AS_IN_C(acosh), AS_IN_C(atanh), AS_IN_C(erf), AS_IN_C(erfc), lgamma_row, digamma_row, gelu_row,
      UNARY(erfinv, exact_erfinv(a)), UNARY(ndtri, exact_ndtri(a)),
      UNARY(ndtr, exact_ndtr(a)), UNARY(log_ndtr, exact_log_ndtr(a)),
      BINARY(xlogy, a == 0 && !std::isnan(b) ? 0 : a * std::log(b)),
      BINARY(xlog1py, a == 0 && !std::isnan(b) ? 0 : a * std::log1p(b)),
      UNARY(sigmoid, 1 / (1 + std::exp(-a))), UNARY(softplus, exact_logaddexp(a, 0)),
      UNARY(silu, a == -inf ? -0.0L : a / (1 + std::exp(-a)))};
  // clang-format on
}

template <class T>
std::vector<T> special_values() {
  using Limits = std::numeric_limits<T>;
  const T overflow = std::log(Limits::max());
  std::vector<T> x{0, 0.5, 1, 1.5, 2, 2.5, 3, 1000, 1e10, Limits::infinity(), Limits::quiet_NaN(), Limits::max()};
  x.insert(x.end(), {Limits::min(), overflow, std::nextafter(overflow, T{0}), std::log(Limits::min()),
                     std::nextafter(T{1}, T{0}), std::nextafter(T{1}, T{2}), std::nextafter(T{0.5}, T{0})});
  for (std::size_t i = x.size(); i-- > 0;) x.push_back(-x[i]);
  return x;
}

// Each pair of special values, then points spread over every binade, then ever closer around 0.
template <class T>
std::array<std::vector<T>, 2> sample_points() {
  constexpr std::int64_t per_range = 2000;
  std::array<std::vector<T>, 2> points;
  for (const T a : special_values<T>())
    for (const T b : special_values<T>()) {
      points[0].push_back(a);
      points[1].push_back(b);
    }
  for (int seed = 0; std::vector<T>& x : points) {
    const double binades = std::numeric_limits<T>::max_exponent - 2;
    for (const double sign : {-1, 1})
      for (const double u : noise_values({per_range}, ++seed))
        x.push_back(static_cast<T>(sign * std::exp2(u * binades)));
    for (const double range : {1e6, 750.0, 100.0, 30.0, 6.0, 2.0, 1.0})
      for (const double u : noise_values({per_range}, ++seed)) x.push_back(static_cast<T>(u * range / 1.000000123));
  }
  return points;
}

// Special values must be exact, signs of zero too. A result below the normal range may be flushed to zero.
template <class T>
Exact error_in_ulp(T actual, Exact exact, Exact floor) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) && std::isnan(actual) ? 0 : inf;
  if (std::isinf(rounded) || (exact == 0 && floor == 0))
    return actual == rounded && std::signbit(actual) == std::signbit(rounded) ? 0 : inf;
  const Exact size = std::max(std::abs(exact), floor);
  if (size <= Limits::min()) return std::abs(actual) <= Limits::min() ? 0 : inf;
  return std::abs(actual - exact) / std::ldexp(Exact{Limits::epsilon()}, std::ilogb(size));
}

template <class T>
void sweep_all(const std::string& dtype_name) {
  const auto [a, b] = sample_points<T>();
  const Var left = fed(Tensor::from(a, {std::ssize(a)})), right = fed(Tensor::from(b, {std::ssize(b)}));
  for (const Sweep& sweep : sweeps()) {
    const std::vector<T> actual = value_of(sweep.build(left, right)).template to_vector<T>();
    Exact worst = 0;
    std::size_t at = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
      // IEEE 754 leaves open which of two zeros is the greater.
      if (sweep.name.ends_with("imum") && a[i] == b[i] && actual[i] == a[i]) continue;
      const Exact error = error_in_ulp(actual[i], sweep.exact(a[i], b[i]), sweep.floor(a[i], b[i]));
      if (error <= worst) continue;
      worst = error;
      at = i;
    }
    ::testing::Test::RecordProperty(sweep.name + "." + dtype_name, std::to_string(worst));
    EXPECT_LE(worst, allowed_ulp) << std::setprecision(17) << sweep.name << " of " << a[at]
                                  << (sweep.arity == 2 ? " and " + ::testing::PrintToString(b[at]) : "") << " is "
                                  << sweep.exact(a[at], b[at]) << ", not " << actual[at];
  }
}

TENON_TEST_ON_EVERY_TARGET(ScalarFunctions);

TEST_P(ScalarFunctions, AreWithinFourUlpInF32) { sweep_all<float>("f32"); }
TEST_P(ScalarFunctions, AreWithinFourUlpInF64) { sweep_all<double>("f64"); }

// The values are SciPy's.
TEST(ScalarDerivatives, OfLgammaArePolygammas) {
  const Var x = doubles({1, 0.25, 30, -1.5}), first = grad(sum(lgamma(x)), x), second = grad(sum(first), x);
  expect_values(first, {-0.5772156649015329, -4.2274535333762655, 3.384438132685525, 0.7031566406452434}, 1e-14);
  expect_values(second, {1.6449340668482266, 17.197329154507113, 0.033895060357739946, 9.379246644989124}, 1e-14);
  expect_values(grad(sum(second), x),
                {-2.404113806319188, -129.32773993753688, -0.0011487652037285997, -0.23620405164172825}, 1e-13);
}

TEST(ScalarDerivatives, HaveTheirLimitsFarFromZero) {
  const Var x = floats({-inf, -1e30, 1e30, inf});
  const auto slope = [&](const Var& y) { return grad(sum(y), x); };
  for (const Var& ramp : {softplus(x), gelu(x), silu(x), relu(x), logaddexp(x, 0)})
    expect_values(slope(ramp), {0, 0, 1, 1});
  for (const Var& step : {sigmoid(x), tanh(x), erf(x), atan(x)}) expect_values(slope(step), {0, 0, 0, 0});
  expect_values(slope(logaddexp(x, x)), {0, 1, 1, 1});
}

}  // namespace
}  // namespace tenon::testing
