// Matrix products: C = A B, batched, at any strides.
#pragma once

#include <tenon/dtype.hpp>

#include "runtime/kernel.hpp"

namespace tenon::cpu {

// In elements. The strides of A and B may be zero or negative, and that of an extent of 1 may be anything.
struct MatrixStrides {
  std::int64_t row, column;
  Extents batch = {};
};

struct GemmShape {
  DType dtype;  // Integers wrap.
  std::int64_t m, n, k;
  MatrixStrides a, b, c;  // C has a unit stride along its rows or its columns.
  Extents batch = {};
  bool accumulate = false;  // C += A B
};

// Operands: A, B, C.
Kernel gemm_kernel(const GemmShape& shape);

}  // namespace tenon::cpu
