// Element types.
#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <type_traits>
#include <vector>

#pragma GCC visibility push(default)
namespace tenon {

/// In order of promotion: mixed dtypes give the later one.
enum class DType : std::uint8_t { boolean, u8, i32, i64, f32, f64 };
using enum DType;
/// Prints "f32" and the like.
std::ostream& operator<<(std::ostream&, DType);

/// Any arithmetic type.
template <class T>
concept Number = std::is_arithmetic_v<T>;
/// An integral type that counts: not bool or char.
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool> && !std::same_as<T, char>;

/// The sizes, or the strides, of a tensor's axes.
using Extents = std::vector<std::int64_t>;

}  // namespace tenon
#pragma GCC visibility pop
