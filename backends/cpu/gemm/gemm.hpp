// Matrix products: C = A B, batched, at any strides.
#pragma once

#include <tenon/dtype.hpp>

#include "runtime/plan/kernel.hpp"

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

// A rectangle of one matrix of C. `batch` counts the matrices in row-major order.
struct GemmBlock {
  std::int64_t batch, first_row, rows, first_column, columns;
};

// Work on C while it is still in cache. `run` meets each element once, in a finished block that it may overwrite, on
// the worker that made the block. Where blocks begin and end depends on the thread count.
struct GemmEpilogue {
  std::function<void(const Launch&, const GemmBlock&, std::byte* worker_scratch)> run = {};
  std::int64_t worker_scratch_bytes = 0;
  std::int64_t cost = 0;  // For each element, in the units of elements_per_task.
};

// Operands: A, B, C, then any that the epilogue needs.
Kernel gemm_kernel(GemmShape shape, GemmEpilogue epilogue = {});

}  // namespace tenon::cpu
