// What a reduction, a running total or a scatter does to two elements.
#pragma once

#include "ops/build.hpp"
#include "ops/kinds.hpp"
#include "ops/scalar/scalar_math.hpp"

namespace tenon {

// For two values of a graph.
inline Var combined(Combine combine, const Var& a, const Var& b) {
  switch (combine) {
    case Combine::sum: return a + b;
    case Combine::prod: return a * b;
    case Combine::max: return maximum(a, b);
    case Combine::min: return minimum(a, b);
    default: return logaddexp(a, b);
  }
}

// For two numbers, in reference code.
template <class T>
  requires std::is_arithmetic_v<T>
T combined(Combine combine, T a, T b) {
  if (combine == Combine::sum) return scalar::wrapping_add(a, b);
  if (combine == Combine::prod) return scalar::wrapping_multiply(a, b);
  if constexpr (std::floating_point<T>)
    if (combine == Combine::logaddexp) return scalar::log_add_exp(a, b);
  return combine == Combine::max ? scalar::Formula<Fn::maximum>::of(a, b) : scalar::Formula<Fn::minimum>::of(a, b);
}

}  // namespace tenon
