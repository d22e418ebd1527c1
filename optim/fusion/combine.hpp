#pragma once

#include "ops/build.hpp"
#include "ops/kinds.hpp"

namespace tenon {

// What a reduction does to two elements, for two values.
inline Var combined(Combine combine, const Var& a, const Var& b) {
  if (combine == Combine::sum || combine == Combine::prod) return combine == Combine::sum ? a + b : a * b;
  return combine == Combine::max ? maximum(a, b) : minimum(a, b);
}

}  // namespace tenon
