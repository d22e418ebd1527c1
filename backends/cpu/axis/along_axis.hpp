// Kernels that work along one axis of a dense array. Unless it says otherwise, the operands of each are x and y.
#pragma once

#include <tenon/dtype.hpp>

#include "ops/kinds.hpp"
#include "runtime/plan/kernel.hpp"

namespace tenon::cpu {

// The array seen as [outer, length, inner]. Only `length` may be 0, and only where y is not empty.
struct AxisShape {
  DType dtype;
  std::int64_t outer, length, inner;
};

// y [outer, inner]. sum and prod: all dtypes but boolean; max and min: all dtypes, with length > 0.
Kernel reduce_kernel(const AxisShape& shape, Combine combine);

// y [outer, inner] in i64: where the first NaN is, or else the first maximum (Combine::max) or minimum.
Kernel arg_reduce_kernel(const AxisShape& shape, Combine combine);

// Floats. A row of -inf, or of nothing, has softmax 0, log_softmax -inf and logsumexp -inf. A row with a NaN gives
// NaN. A row with +inf has logsumexp +inf, and is NaN throughout in the other forms.
Kernel softmax_kernel(const AxisShape& shape, SoftmaxForm form);

// sum and prod: all dtypes but boolean; max and min: all dtypes; logaddexp: floats. Only sum and prod are exclusive.
Kernel cumulative_kernel(const AxisShape& shape, Combine combine, bool reverse, bool exclusive);

// Floats. y[i] = a[i] * y[i - 1] + b[i], from y[0] = b[0]; or the mirror image of that. Operands: a, b, y.
Kernel recurrence_kernel(const AxisShape& shape, bool reverse);

// y [outer, count, inner] in i64: the first `count` positions in stable sorted order. NaN is the greatest value.
Kernel argsort_kernel(const AxisShape& shape, bool descending, std::int64_t count);

}  // namespace tenon::cpu
