// The vector functions on every instruction set, against the C library in higher precision, where each is hardest.
#include <cmath>
#include <numbers>
#include <random>

#include "backends/cpu/interpreter/vector_loops.hpp"
#include "cpu/harness.hpp"
#include "support/exact_normal.hpp"

namespace tenon::cpu {
namespace {

using Exact = long double;
constexpr Exact pi = std::numbers::pi_v<Exact>;

template <class T>
std::vector<T> computed(Fn fn, std::vector<T> a, std::vector<T> b) {
  const std::size_t count = a.size();
  for (std::vector<T>* operand : {&a, &b}) operand->resize(count + unit);
  const auto source = [](const std::vector<T>& x) {
    return Source{reinterpret_cast<const std::byte*>(x.data()), 0, varying};
  };
  const FlushDenormals flush;
  function_loop(fn, sizeof(T) == 4 ? f32 : f64)(source(a), source(a), source(b), source(b), 1,
                                                static_cast<std::int64_t>(count));
  a.resize(count);
  return a;
}

// The unit is that of the result, or of `floor` if that is greater.
template <class T>
bool is_close(T got, Exact want, Exact ulp, Exact floor) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(want);
  if (std::isnan(want)) return std::isnan(got);
  if (std::isinf(rounded) || (want == 0 && floor == 0))
    return got == rounded && std::signbit(got) == std::signbit(rounded);
  const Exact size = std::max(std::abs(want), floor);
  if (size < Limits::min()) return std::abs(got) <= Limits::min();
  return std::abs(got - want) <= std::ldexp(ulp * Limits::epsilon(), std::ilogb(size));
}

// Special values, the edges of exp's range, every binade, the busy region around 0, and zeros of sin and cos.
template <class T>
std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  const T overflow = std::log(Limits::max());
  std::vector<T> x{0, 1, 2, 4, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::min()};
  for (const T edge : {overflow, overflow + std::numbers::ln2_v<T>, std::log(Limits::min()), T{0.5}, T{1}, T{2}, T{4}})
    x.insert(x.end(), {std::nextafter(edge, T{0}), edge, std::nextafter(edge, Limits::max())});
  for (int exponent = Limits::min_exponent; exponent < Limits::max_exponent; ++exponent)
    x.push_back(std::ldexp(static_cast<T>(1.3), exponent));
  for (int i = 1; i <= 1000; ++i)
    for (const double value : {i * 0.00201, i * 0.0281, i * 0.771, i * i * std::numbers::pi / 2})
      x.push_back(static_cast<T>(value));
  for (int i = 0; i < 1000; ++i) x.push_back(static_cast<T>(std::round(std::exp2(i * 0.05)) * pi / 2));
  // The f32 and the f64 that are nearest to a multiple of pi / 2.
  x.push_back(static_cast<T>(sizeof(T) == 4 ? std::ldexp(16367173.0, 72) : std::ldexp(6381956970095103.0, 797)));
  for (std::size_t i = x.size(); i-- > 0;) x.push_back(-x[i]);
  return x;
}

template <class T>
void check(Fn fn, Exact (*reference)(Exact)) {
  const std::vector<T> x = arguments<T>(), y = computed(fn, x, x);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const Exact want = reference(x[i]), floor = fn == Fn::lgamma && x[i] < 0 ? 1 : 0;
    const bool bound_is_absolute = fn == Fn::gelu && x[i] < -1;
    ASSERT_TRUE(bound_is_absolute ? std::abs(y[i] - want) <= std::numeric_limits<T>::epsilon() / 2
                                  : is_close(y[i], want, 4, floor))
        << std::setprecision(17) << "of " << x[i] << " it is " << want << ", not " << y[i];
  }
}

Exact exact_lgamma(Exact x) {
  int sign = 0;
  return ::lgammal_r(x, &sign);
}

TENON_TEST_ON_EVERY_TARGET(VectorMath);

#define TENON_CHECK(function, expression)                      \
  TEST_P(VectorMath, function) {                               \
    const auto reference = [](Exact x) { return expression; }; \
    check<float>(Fn::function, reference);                     \
    check<double>(Fn::function, reference);                    \
  }
#define TENON_CHECK_AS_IN_C(function) TENON_CHECK(function, std::function(x))
// clang-format off
TENON_CHECK_AS_IN_C(exp) TENON_CHECK_AS_IN_C(expm1) TENON_CHECK_AS_IN_C(log) TENON_CHECK_AS_IN_C(log1p)
TENON_CHECK_AS_IN_C(log2) TENON_CHECK_AS_IN_C(erf) TENON_CHECK_AS_IN_C(erfc)
TENON_CHECK_AS_IN_C(sin) TENON_CHECK_AS_IN_C(cos) TENON_CHECK_AS_IN_C(tan)
TENON_CHECK_AS_IN_C(asin) TENON_CHECK_AS_IN_C(acos) TENON_CHECK_AS_IN_C(atan)
TENON_CHECK_AS_IN_C(sinh) TENON_CHECK_AS_IN_C(cosh) TENON_CHECK_AS_IN_C(tanh)
TENON_CHECK_AS_IN_C(asinh) TENON_CHECK_AS_IN_C(acosh) TENON_CHECK_AS_IN_C(atanh)
TENON_CHECK(ndtr, testing::exact_ndtr(x)) TENON_CHECK(log_ndtr, testing::exact_log_ndtr(x))
TENON_CHECK(ndtri, testing::exact_ndtri(x)) TENON_CHECK(erfinv, testing::exact_erfinv(x))
TENON_CHECK(lgamma, exact_lgamma(x))
TENON_CHECK(sigmoid, 1 / (1 + std::exp(-x)))
TENON_CHECK(softplus, x > 100 ? x : std::log1p(std::exp(x)))
TENON_CHECK(gelu, x < -1e4 ? -0.0L : x * std::erfc(-x / std::numbers::sqrt2_v<Exact>) / 2)
TENON_CHECK(silu, x < -1e4 ? -0.0L : x / (1 + std::exp(-x)))
    // clang-format on

    // Random operands for one dtype.
    class Draws {
 public:
  Draws(int mantissa_digits, int most_exponent) : digits(mantissa_digits), binades(most_exponent - 2) {}

  double between(double low, double high) { return low + (high - low) * static_cast<double>(bits_() >> 11U) * 0x1p-53; }
  double power_of_two(double low, double high) { return std::exp2(between(low, high)); }
  double signed_power_of_two(double low, double high) { return power_of_two(low, high) * (bits_() % 2 == 0 ? 1 : -1); }

  const double digits, binades;

 private:
  std::mt19937_64 bits_;
};

struct HardRegion {
  Fn fn;
  std::array<double, 2> (*draw)(Draws&);
  Exact (*exact)(Exact a, Exact b);
  Exact ulp = 4;
  Exact (*floor)(Exact a, Exact b) = [](Exact, Exact) { return 0.0L; };
};

template <class T>
void check_in(const HardRegion& region) {
  Draws draws(std::numeric_limits<T>::digits, std::numeric_limits<T>::max_exponent);
  std::vector<T> a, b;
  for (int i = 0; i < 5000; ++i) {
    const auto [first, second] = region.draw(draws);
    a.push_back(static_cast<T>(first));
    b.push_back(static_cast<T>(second));
  }
  const std::vector<T> y = computed(region.fn, a, b);
  for (std::size_t i = 0; i < y.size(); ++i) {
    const Exact want = region.exact(a[i], b[i]);
    ASSERT_TRUE(is_close(y[i], want, region.ulp, region.floor(a[i], b[i])))
        << std::setprecision(17) << "of " << a[i] << " and " << b[i] << " it is " << want << ", not " << y[i];
  }
}

void check(const HardRegion& region) {
  check_in<float>(region);
  check_in<double>(region);
}

using Pair = std::array<double, 2>;

Exact exact_pow(Exact a, Exact b) { return std::pow(a, b); }

TEST_P(VectorMath, PowIsWithinOneUlpUpToOverflow) {
  const auto near_one = [](Draws& x) {
    const double base = 1 + x.signed_power_of_two(2 - x.digits, -1);
    return Pair{base, x.between(-x.binades - 3, x.binades + 3) / std::log2(base)};
  };
  const auto anywhere = [](Draws& x) {
    const double exponent = x.between(-x.binades, x.binades);
    return Pair{std::exp2(exponent), x.between(-x.binades - 3, x.binades + 3) / exponent};
  };
  const auto negative = [](Draws& x) { return Pair{x.between(-9, 0), std::round(x.between(-60, 60)) / 2}; };
  for (const auto draw : {+near_one, +anywhere, +negative}) check({Fn::pow, draw, exact_pow, 1});
}

TEST_P(VectorMath, PowIsExactWhereItCanBe) {
  const auto small_powers = [](Draws& x) { return Pair{std::round(x.between(-15, 15)), std::round(x.between(0, 6))}; };
  const auto of_two = [](Draws& x) { return Pair{2, std::round(x.between(-x.binades, x.binades))}; };
  const auto roots = [](Draws& x) { return Pair{std::pow(std::round(x.between(0, 4000)), 2), 0.5}; };
  for (const auto draw : {+small_powers, +of_two, +roots}) check({Fn::pow, draw, exact_pow, 0});
}

TEST_P(VectorMath, LogaddexpHoldsWhereItsTermsAreAlike) {
  const auto draw = [](Draws& x) {
    const double high = x.signed_power_of_two(-x.binades, 0);
    return Pair{high, std::log(std::abs(high)) - x.between(0, 2)};
  };
  check({Fn::logaddexp, draw, [](Exact a, Exact b) { return a + std::log1p(std::exp(b - a)); }, 4,
         [](Exact a, Exact b) { return std::clamp(-std::max(a, b), 0.0L, 1.0L); }});
}

Exact exact_mod(Exact a, Exact b) {
  const Exact rest = std::fmod(a, b);
  return rest == 0 ? std::copysign(0.0L, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

TEST_P(VectorMath, RemaindersAreExactBesideMultiplesOfAnySize) {
  const auto multiples = [](Draws& x) {
    const double divisor = x.between(-3, 3);
    return Pair{divisor * std::round(x.signed_power_of_two(0, x.digits + 3)), divisor};
  };
  const auto huge = [](Draws& x) {
    return Pair{x.signed_power_of_two(0, x.binades), x.signed_power_of_two(-x.binades, 60)};
  };
  for (const auto draw : {+multiples, +huge}) check({Fn::mod, draw, exact_mod, 0.5});
  const auto whole = [](Draws& x) {
    const double divisor = x.between(-3, 3);
    return Pair{divisor * std::round(x.signed_power_of_two(0, x.digits - 4)), divisor};
  };
  check({Fn::floor_divide, whole, [](Exact a, Exact b) { return std::round((a - exact_mod(a, b)) / b); }, 0,
         [](Exact, Exact) { return 1.0L; }});
}

TEST_P(VectorMath, LgammaHoldsBesideItsZerosAndPoles) {
  const auto exact = [](Exact a, Exact) { return exact_lgamma(a); };
  const auto zeros = [](Draws& x) {
    return Pair{std::round(x.between(1, 2)) + x.signed_power_of_two(-x.digits, 0), 0};
  };
  check({Fn::lgamma, zeros, exact});
  check({Fn::lgamma, [](Draws& x) { return Pair{x.between(0, 9), 0}; }, exact});
  const auto poles = [](Draws& x) {
    return Pair{x.signed_power_of_two(-x.digits, 0) - std::round(x.between(1, 30)), 0};
  };
  check({Fn::lgamma, poles, exact, 4, [](Exact, Exact) { return 1.0L; }});
}

TEST_P(VectorMath, InversesHoldBesideTheEndsOfTheirDomains) {
  const auto below_one = [](Draws& x) { return Pair{1 - x.power_of_two(-x.digits, 0), 0}; };
  check({Fn::erfinv, below_one, [](Exact a, Exact) { return testing::exact_erfinv(a); }});
  check({Fn::ndtri, below_one, [](Exact a, Exact) { return testing::exact_ndtri(a); }});
  check({Fn::atanh, below_one, [](Exact a, Exact) { return std::atanh(a); }});
  const auto above_one = [](Draws& x) { return Pair{1 + x.power_of_two(-x.digits, 0), 0}; };
  check({Fn::acosh, above_one, [](Exact a, Exact) { return std::acosh(a); }});
}

TEST_P(VectorMath, TheSlopeOfLogNdtrHoldsInBothTails) {
  const auto near = [](Draws& x) { return Pair{1, x.between(-3, 3)}; };
  const auto wide = [](Draws& x) { return Pair{1, x.between(-39, 39)}; };
  const auto far = [](Draws& x) { return Pair{1, -x.power_of_two(0, x.binades)}; };
  for (const auto draw : {+near, +wide, +far})
    check({Fn::log_ndtr_derivative, draw, [](Exact, Exact x) { return testing::exact_log_ndtr_slope(x); }});
}

// By the recurrence, up to where a few terms of the asymptotic series are exact. So it does not reflect.
Exact exact_polygamma(Exact n, Exact x) {
  const auto inverse_power = [&](Exact base) {
    Exact power = base;
    for (int i = 0; i < n; ++i) power *= base;
    return 1 / power;
  };
  Exact sum = 0;
  int steps = 0;
  for (; x + steps < 60; ++steps) sum += inverse_power(x + steps);
  const Exact z = x + steps;
  sum += (n == 0 ? -std::log(z) : std::pow(z, -n) / n) + inverse_power(z) / 2;
  Exact factor = (n + 1) / 2 * inverse_power(z) / z, index = 2;
  for (const Exact bernoulli : {1.0L / 6, -1.0L / 30, 1.0L / 42, -1.0L / 30, 5.0L / 66, -691.0L / 2730, 7.0L / 6}) {
    sum += bernoulli * factor;
    factor *= (n + index) * (n + index + 1) / ((index + 1) * (index + 2) * z * z);
    index += 2;
  }
  return (std::fmod(n, 2) == 0 ? -1 : 1) * std::tgamma(n + 1) * sum;
}

TEST_P(VectorMath, PolygammaHoldsAtEachOrder) {
  // Beside the root of digamma, the reference itself cancels.
  const auto beside_root = [](Exact n, Exact) { return n == 0 ? 0.02L : 0; };
  const auto near = [](Draws& x) { return Pair{std::round(x.between(0, 1)), x.between(0, 9)}; };
  const auto anywhere = [](Draws& x) {
    return Pair{std::round(x.between(0, 1)), x.power_of_two(-x.binades, x.binades)};
  };
  for (const auto draw : {+near, +anywhere}) check({Fn::polygamma, draw, exact_polygamma, 4, beside_root});
  const auto higher = [](Draws& x) { return Pair{std::round(x.between(2, 10)), x.power_of_two(-9, 9)}; };
  check({Fn::polygamma, higher, exact_polygamma, 16});
  // Between two poles it may cancel. There the unit is that of a pole's term half way.
  const auto negative = [](Draws& x) {
    return Pair{std::round(x.between(0, 4)), x.between(0.001, 0.999) - std::round(x.between(1, 20))};
  };
  check({Fn::polygamma, negative, exact_polygamma, 32,
         [](Exact n, Exact) { return std::tgamma(n + 1) * std::exp2(n + 1); }});
}

}  // namespace
}  // namespace tenon::cpu
