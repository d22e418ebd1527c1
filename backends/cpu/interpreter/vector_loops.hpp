// A loop for each instruction that computes, for the best instruction set of this machine.
#pragma once

#include "ops/scalar/scalar_math.hpp"

namespace tenon::cpu {

// Loops work in whole units of this many elements, so every array must reach to the end of its last unit.
inline constexpr std::int64_t unit = 32;

// Element (i, j) is data[i * row + (j & mask)]. With a mask of unit - 1, one unit of copies stands for a whole row.
struct Source {
  const std::byte* data;
  std::int64_t row, mask;

  template <class T>
  T* row_at(std::int64_t i) const {
    return reinterpret_cast<T*>(const_cast<std::byte*>(data)) + i * row;
  }
};
inline constexpr std::int64_t varying = -1, uniform = unit - 1;

// `out` may be one of the sources, if its elements have the same size. Several rows must each be of whole units.
using VectorLoop = void (*)(const Source& out, const Source& a, const Source& b, const Source& c, std::int64_t rows,
                            std::int64_t columns);

VectorLoop function_loop(Fn fn, DType dtype);
// outer(inner(a, b), c), or if `swapped` outer(c, inner(a, b)), in one loop but rounded as two. Null if there is none.
VectorLoop pair_loop(Fn inner, Fn outer, bool swapped, DType dtype);
VectorLoop cast_loop(DType to, DType from);
VectorLoop where_loop(DType dtype);

// What function_loop gives for floats, if backends/cpu/math has the function; else null.
VectorLoop math_loop(Fn fn, DType dtype);

// Computes a function's rare case for machine code. `vectors` has `count` elements of the first operand, which the
// results replace, and `largest_vector_bytes` further on those of the second.
using RareCase = void (*)(std::byte* vectors, std::int64_t count) noexcept;
inline constexpr int largest_vector_bytes = 64;
RareCase rare_case_of(Fn fn, DType dtype);

// The Highway target that these loops are for.
std::int64_t chosen_target();

}  // namespace tenon::cpu
