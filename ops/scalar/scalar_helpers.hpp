// What the rows of scalar_functions.inc are written with. GPU kernels compile this file and polygamma.cpp too, with
// only what backends/cuda/device/library.cuh has of the standard library.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>

namespace tenon::scalar {

// Signed overflow is undefined, so integers do their arithmetic unsigned.
template <class T>
constexpr auto wrapping(T a) {
  if constexpr (std::signed_integral<T>) {
    return static_cast<std::make_unsigned_t<T>>(a);
  } else {
    return +a;
  }
}
template <class T>
constexpr T wrapping_add(T a, T b) {
  return static_cast<T>(wrapping(a) + wrapping(b));
}
template <class T>
constexpr T wrapping_subtract(T a, T b) {
  return static_cast<T>(wrapping(a) - wrapping(b));
}
template <class T>
constexpr T wrapping_negative(T a) {
  return static_cast<T>(-wrapping(a));
}
template <class T>
constexpr T wrapping_multiply(T a, T b) {
  if constexpr (std::same_as<T, bool>) {
    return a && b;
  } else {
    return static_cast<T>(wrapping(a) * wrapping(b));
  }
}

template <class T>
bool is_nan(T a) {
  if constexpr (std::floating_point<T>) return std::isnan(a);
  return false;
}

template <class T>
T magnitude_of(T a) {
  if constexpr (std::floating_point<T>) return std::abs(a);
  if constexpr (std::signed_integral<T>) return a < 0 ? wrapping_negative(a) : a;
  return a;
}

template <class T>
T sign_of(T a) {
  if constexpr (std::is_signed_v<T>) return a > 0 ? T{1} : a < 0 ? T{-1} : a;
  return a > 0 ? T{1} : a;
}

// Whether the last digits of a number lie among the denormals, which kernels flush to zero.
template <class T>
bool is_tiny(T a) {
  return a != 0 && std::abs(a) < std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();
}
// Lifts a tiny number, exactly, to where it is not.
template <class T>
constexpr T headroom = 1 / std::numeric_limits<T>::epsilon();

// Takes the divisor's sign.
template <class T>
T floor_remainder_of(T a, T b) {
  if constexpr (std::floating_point<T>) {
    if (is_tiny(b)) {
      const T lifted = b * headroom<T>, reduced = std::fmod(a, lifted);  // So that a cannot overflow when it is lifted.
      return floor_remainder_of(reduced * headroom<T>, lifted) / headroom<T>;
    }
    const T rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(T{}, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
  } else {
    const std::int64_t divisor = b, rest = divisor == 0 || divisor == -1 ? 0 : a % divisor;
    return static_cast<T>(rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest);
  }
}

template <class T>
T floor_quotient_of(T a, T b) {
  if constexpr (std::floating_point<T>) {
    if (b == 0) return a / b;
    if (is_tiny(b) && std::abs(a) < 1) return floor_quotient_of(a * headroom<T>, b * headroom<T>);
    // From the exact remainder: floor(1 / 0.1) is 10, though 0.1 fits only 9 times.
    const T rest = std::fmod(a, b), whole = std::nearbyint((a - rest) / b);
    const T floored = rest != 0 && (rest < 0) != (b < 0) ? whole - 1 : whole;
    return floored == 0 ? std::copysign(T{}, a / b) : floored;
  } else {
    const std::int64_t divisor = b;
    if (divisor == 0 || divisor == -1) return divisor == 0 ? T{} : wrapping_negative(a);
    const std::int64_t rest = a % divisor;
    return static_cast<T>(a / divisor - (rest != 0 && (rest < 0) != (divisor < 0) ? 1 : 0));
  }
}

// An integer to a negative power is truncated towards zero.
template <class T>
T power_of(T base, T exponent) {
  if constexpr (std::floating_point<T>) {
    return std::pow(base, exponent);
  } else {
    if (std::int64_t{exponent} < 0 && magnitude_of(base) != 1) return 0;
    T result = 1;
    for (auto left = static_cast<std::uint64_t>(exponent); left > 0; left /= 2, base = wrapping_multiply(base, base))
      if (left % 2 == 1) result = wrapping_multiply(result, base);
    return result;
  }
}

template <class T>
T log_add_exp(T a, T b) {
  if (a == b) return a + std::numbers::ln2_v<T>;
  const T high = a > b ? a : b, gap = std::abs(a - b);
  if (is_tiny(high)) return static_cast<T>(high + std::log1p(std::exp(-static_cast<long double>(gap))));
  return high + std::log1p(std::exp(-gap));
}

template <class T>
T logistic(T a) {
  const T small = std::exp(-std::abs(a));
  return (a < 0 ? small : 1) / (1 + small);
}

template <class T>
T normal_cdf(T a) {
  return static_cast<T>(std::erfc(-double{a} / std::numbers::sqrt2) / 2);
}

// A closed gate stops even an infinity.
template <class T>
T gated(T a, T gate) {
  return gate == 0 ? std::copysign(T{}, a) : a * gate;
}

// std::lgamma writes a global, so threads cannot share it.
template <class T>
T log_gamma(T a) {
  int sign = 0;
  return static_cast<T>(::lgamma_r(a, &sign));
}

// The derivative of lgamma of order `order + 1`.
double polygamma_of(double order, double x);

constexpr std::uint32_t threefry_parity = 0x1BD11BDAU;
// Rounds count from 1.
inline int threefry_rotation(std::uint32_t round) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  return rotations[(round - 1) % 8];
}

// Threefry-2x32 with 20 rounds (Salmon et al., 2011). Each word of 64 bits is a pair, low half first.
inline std::int64_t threefry_of(std::int64_t key, std::int64_t counter) {
  const auto low = [](std::int64_t word) { return static_cast<std::uint32_t>(word); };
  const std::array<std::uint32_t, 3> keys{low(key), low(key >> 32), low(key) ^ low(key >> 32) ^ threefry_parity};
  std::uint32_t x = low(counter) + keys[0], y = low(counter >> 32) + keys[1];
#pragma GCC unroll 20
  for (std::uint32_t round = 1; round <= 20; ++round) {
    x += y;
    y = std::rotl(y, threefry_rotation(round)) ^ x;
    if (round % 4 != 0) continue;
    x += keys[round / 4 % 3];
    y += keys[(round / 4 + 1) % 3] + round / 4;
  }
  return static_cast<std::int64_t>(std::uint64_t{y} << 32U | x);
}

inline std::int64_t top_bits_of(std::int64_t word, std::int64_t count) {
  return static_cast<std::int64_t>(wrapping(word) >> (-wrapping(count) % 64));
}

}  // namespace tenon::scalar
