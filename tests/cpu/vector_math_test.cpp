// The vector functions on every instruction set, against the C library in higher precision.
#include <cmath>
#include <numbers>
#include <span>

#include "cpu/harness.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_math_test.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math/vector_math-inl.hpp"

// Each function, and what it should make of a long double x.
#define TENON_VECTOR_FUNCTIONS(ROW)                                                        \
  ROW(exp, std::exp(x))                                                                    \
  ROW(expm1, std::expm1(x))                                                                \
  ROW(log, std::log(x))                                                                    \
  ROW(log1p, std::log1p(x))                                                                \
  ROW(log2, std::log2(x))                                                                  \
  ROW(tanh, std::tanh(x))                                                                  \
  ROW(sigmoid, 1 / (1 + std::exp(-x)))                                                     \
  ROW(softplus, x > 100 ? x : std::log1p(std::exp(x)))                                     \
  ROW(erf, std::erf(x))                                                                    \
  ROW(erfc, std::erfc(x))                                                                  \
  ROW(gelu, x < -1e4 ? -0.0L : x * std::erfc(-x / std::numbers::sqrt2_v<long double>) / 2) \
  ROW(silu, x < -1e4 ? -0.0L : x / (1 + std::exp(-x)))

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void apply(std::string_view name, std::span<T> values) {
  const hn::ScalableTag<T> d;
#define TENON_APPLY(function, reference)                      \
  if (name == #function)                                      \
    for (std::size_t i = 0; i < values.size(); i += Lanes(d)) \
      StoreU(vector_math::function(d, LoadU(d, &values[i])), d, &values[i]);
  TENON_VECTOR_FUNCTIONS(TENON_APPLY)
}

void apply_f32(std::string_view name, std::span<float> values) { apply(name, values); }
void apply_f64(std::string_view name, std::span<double> values) { apply(name, values); }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {
namespace {

HWY_EXPORT(apply_f32);
HWY_EXPORT(apply_f64);
TENON_TEST_ON_EVERY_TARGET(VectorMath);

// Special values, the edges of exp's range, every binade, the busy region around 0, and zeros of sin and cos.
template <class T>
std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  const T overflow = std::log(Limits::max());
  std::vector<T> x{0,
                   1,
                   Limits::infinity(),
                   Limits::quiet_NaN(),
                   Limits::max(),
                   Limits::min(),
                   overflow,
                   std::nextafter(overflow, T{0}),
                   std::log(Limits::min())};
  for (int exponent = Limits::min_exponent; exponent < Limits::max_exponent; ++exponent)
    x.push_back(std::ldexp(static_cast<T>(1.3), exponent));
  for (int i = 1; i <= 1000; ++i)
    for (const double value : {i * 0.00201, i * 0.0281, i * 0.771, i * i * std::numbers::pi / 2})
      x.push_back(static_cast<T>(value));
  for (std::size_t i = x.size(); i-- > 0;) x.push_back(-x[i]);
  x.resize(x.size() + 16 - x.size() % 16);
  return x;
}

template <class T>
bool is_close(T got, long double want) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(want);
  if (std::isnan(want)) return std::isnan(got);
  if (std::isinf(rounded) || want == 0) return got == rounded && std::signbit(got) == std::signbit(rounded);
  if (std::abs(want) < Limits::min()) return std::abs(got) <= Limits::min();
  return std::abs(got - want) <= std::ldexp(4.0L * Limits::epsilon(), std::ilogb(want));
}

template <class T>
void check(void (*apply)(std::string_view, std::span<T>), std::string_view name,
           long double (*reference)(long double)) {
  const std::vector<T> x = arguments<T>();
  std::vector<T> y = x;
  {
    const FlushDenormals flush;
    apply(name, y);
  }
  for (std::size_t i = 0; i < x.size(); ++i) {
    const long double want = reference(x[i]);
    const bool bound_is_absolute = name == "gelu" && x[i] < -1;
    ASSERT_TRUE(bound_is_absolute ? std::abs(y[i] - want) <= std::numeric_limits<T>::epsilon() / 2
                                  : is_close(y[i], want))
        << name << '(' << x[i] << ") is " << want << ", not " << y[i];
  }
}

#define TENON_CHECK(function, expression)                                  \
  TEST_P(VectorMath, function) {                                           \
    const auto reference = [](long double x) { return expression; };       \
    check<float>(&HWY_DYNAMIC_DISPATCH(apply_f32), #function, reference);  \
    check<double>(&HWY_DYNAMIC_DISPATCH(apply_f64), #function, reference); \
  }
TENON_VECTOR_FUNCTIONS(TENON_CHECK)

}  // namespace
}  // namespace tenon::cpu
#endif
