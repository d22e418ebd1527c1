// Facts about dtypes, and the step from a DType to its C++ type.
#pragma once

#include <tenon/dtype.hpp>

#include <cstddef>
#include <limits>
#include <string_view>

namespace tenon {

constexpr bool is_float(DType dtype) { return dtype == f32 || dtype == f64; }
constexpr bool is_integer(DType dtype) { return dtype == u8 || dtype == i32 || dtype == i64; }
std::string_view name_of(DType dtype);

// Calls f with a zero of the dtype's C++ type: `with_type(dtype, [&]<class T>(T) { ... })`.
template <class F>
constexpr decltype(auto) with_type(DType dtype, F&& f) {
  switch (dtype) {
    case boolean: return f(bool{});
    case u8: return f(std::uint8_t{});
    case i32: return f(std::int32_t{});
    case i64: return f(std::int64_t{});
    case f32: return f(float{});
    case f64: break;
  }
  return f(double{});
}

template <class F>
constexpr decltype(auto) with_float_type(DType dtype, F&& f) {
  return dtype == f32 ? f(float{}) : f(double{});
}

constexpr std::int64_t size_of(DType dtype) {
  return with_type(dtype, []<class T>(T) { return std::int64_t{sizeof(T)}; });
}

// A cast that is defined for every value: to an integer it saturates, and NaN gives 0.
template <class To, class From>
constexpr To convert(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::same_as<To, bool>) {
    return value != From{};
  } else if constexpr (std::floating_point<To> || std::same_as<From, bool> || std::same_as<To, From>) {
    return static_cast<To>(value);
  } else {
    using Wide = std::conditional_t<std::floating_point<From>, From, std::int64_t>;
    const Wide wide = value;
    if (wide >= static_cast<Wide>(Limits::max())) return Limits::max();
    if (wide > static_cast<Wide>(Limits::min())) return static_cast<To>(wide);
    return wide <= static_cast<Wide>(Limits::min()) ? Limits::min() : To{};
  }
}

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) { return ceil_div(value, unit) * unit; }

}  // namespace tenon
