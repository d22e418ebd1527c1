// Facts about dtypes, and the step from a DType to its C++ type.
#pragma once

#include <tenon/dtype.hpp>

#include <cstddef>
#include <limits>
#include <string_view>

#include "core/convert.hpp"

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

// The gap between 1 and the next float.
constexpr double epsilon_of(DType dtype) {
  return with_float_type(dtype, []<class T>(T) { return double{std::numeric_limits<T>::epsilon()}; });
}

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) { return ceil_div(value, unit) * unit; }

}  // namespace tenon
