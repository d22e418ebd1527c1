// The scalar functions in C. Each means what ops/scalar/ says, has no undefined behaviour, and keeps f32 in f32.
//
// A formula is either an expression in $a and $b, which is written in place, or the body of a function of a and b.
// In a body, $U is an unsigned type that holds $T, and the name of a scalar function or of a part stands for its C.
#pragma once

#include <span>
#include <string>

#include "ops/scalar/scalar_math.hpp"

namespace tenon::c99 {

// Empty for the function of <math.h> that has the same name.
std::string_view formula_of(Fn fn, DType dtype);

// A function that only formulas call.
struct Part {
  std::string_view name, signature;
  std::string body;
};
std::span<const Part> parts_of_formulas(DType dtype);

}  // namespace tenon::c99
