// NVRTC has no standard library. This is as much of one as the scalar functions need.
namespace std {

using size_t = unsigned long;
using int64_t = long;
using uint32_t = unsigned;
using uint64_t = unsigned long;

template <class A, class B>
constexpr bool same_as = false;
template <class A>
constexpr bool same_as<A, A> = true;
template <class T>
constexpr bool floating_point = same_as<T, float> || same_as<T, double>;
template <class T>
constexpr bool signed_integral = same_as<T, int> || same_as<T, long>;
template <class T>
constexpr bool is_signed_v = floating_point<T> || signed_integral<T>;

template <bool Condition, class Then, class Otherwise>
struct conditional {
  using type = Then;
};
template <class Then, class Otherwise>
struct conditional<false, Then, Otherwise> {
  using type = Otherwise;
};
template <bool Condition, class Then, class Otherwise>
using conditional_t = typename conditional<Condition, Then, Otherwise>::type;
template <class T>
using make_unsigned_t = conditional_t<sizeof(T) == 4, unsigned, unsigned long>;

template <class To, class From>
To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline unsigned rotl(unsigned word, int count) { return word << count | word >> (32 - count); }

template <class T>
struct numeric_limits {
  static constexpr T max() { return static_cast<T>(signed_integral<T> ? ~0UL >> (65 - 8 * sizeof(T)) : ~0UL); }
  static constexpr T min() {
    if constexpr (floating_point<T>) {
      return static_cast<T>(sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022);
    } else {
      return static_cast<T>(signed_integral<T> ? -max() - 1 : 0);
    }
  }
  static constexpr T epsilon() { return static_cast<T>(sizeof(T) == 4 ? 0x1p-23 : 0x1p-52); }
};

template <class T, size_t N>
struct array {
  T items[N];

  constexpr T& operator[](size_t i) { return items[i]; }
  constexpr const T& operator[](size_t i) const { return items[i]; }
  constexpr const T* begin() const { return items; }
  constexpr const T* end() const { return items + N; }
};
template <class T, class... Rest>
array(T, Rest...) -> array<T, 1 + sizeof...(Rest)>;

namespace numbers {
constexpr double pi = 3.141592653589793, sqrt2 = 1.4142135623730951;
template <class T>
constexpr T ln2_v = static_cast<T>(0.6931471805599453);
}  // namespace numbers

#define UNARY(name, c_name)                             \
  inline float name(float x) { return ::c_name##f(x); } \
  template <class T>                                    \
  double name(T x) {                                    \
    return ::c_name(static_cast<double>(x));            \
  }
#define BINARY(name)                                               \
  inline float name(float x, float y) { return ::name##f(x, y); }  \
  template <class A, class B>                                      \
  double name(A x, B y) {                                          \
    return ::name(static_cast<double>(x), static_cast<double>(y)); \
  }
// clang-format off
UNARY(abs, fabs) UNARY(floor, floor) UNARY(ceil, ceil) UNARY(nearbyint, nearbyint) UNARY(sqrt, sqrt)
UNARY(exp, exp) UNARY(expm1, expm1) UNARY(log, log) UNARY(log1p, log1p)
UNARY(log2, log2) UNARY(sin, sin) UNARY(cos, cos) UNARY(tan, tan)
UNARY(asin, asin) UNARY(acos, acos) UNARY(atan, atan) UNARY(sinh, sinh)
UNARY(cosh, cosh) UNARY(tanh, tanh) UNARY(erf, erf) UNARY(erfc, erfc)
UNARY(tgamma, tgamma)
// The rest of <cmath>, so that a new scalar function needs nothing here.
UNARY(asinh, asinh) UNARY(acosh, acosh) UNARY(atanh, atanh) UNARY(cbrt, cbrt) UNARY(exp2, exp2) UNARY(log10, log10)
UNARY(trunc, trunc) UNARY(round, round)
BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(copysign) BINARY(hypot) BINARY(remainder) BINARY(nextafter)
#undef UNARY
#undef BINARY

inline float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
// clang-format on
inline double fma(double a, double b, double c) { return ::fma(a, b, c); }
template <class T>
bool isnan(T x) {
  return x != x;
}
inline double nan(const char*) { return bit_cast<double>(0x7FF8000000000000UL); }

}  // namespace std

#ifdef __CUDACC_RTC__
inline double lgamma_r(double x, int*) { return lgamma(x); }
#define KERNEL(name, count, threads) \
  extern "C" __global__ void __launch_bounds__(threads) name(const Pointers<count> pointers)
#define UNROLL _Pragma("unroll")
#endif

// For scalar_functions.inc.
#define SCALAR(name, arity, domain, algebra, value, ...) \
  template <class T>                                     \
  auto apply_##name(T a, T b) {                          \
    return value;                                        \
  }
