// The scalar functions that this folder computes on vectors of floats.
#pragma once

// clang-format off
#define TENON_UNARY_POLYNOMIALS(EACH) \
  EACH(exp) EACH(expm1) EACH(log) EACH(log1p) EACH(log2) EACH(sin) EACH(cos) EACH(tan) EACH(asin) EACH(acos) \
  EACH(atan) EACH(sinh) EACH(cosh) EACH(tanh) EACH(erf) EACH(erfc) EACH(lgamma) EACH(sigmoid) EACH(softplus) \
  EACH(gelu) EACH(silu) EACH(rsqrt) EACH(asinh) EACH(acosh) EACH(atanh) EACH(erfinv) EACH(ndtri) EACH(ndtr) \
  EACH(log_ndtr)

#define TENON_BINARY_POLYNOMIALS(EACH) \
  EACH(pow) EACH(logaddexp) EACH(atan2) EACH(polygamma) EACH(times_sigmoid) EACH(log_ndtr_derivative)

// These have two operands too, and need a fused multiply-add.
#define TENON_REMAINDERS(EACH) EACH(mod) EACH(floor_divide)

// Those with rare cases.
#define TENON_RARE_CASES(EACH) \
  EACH(sin) EACH(cos) EACH(tan) EACH(lgamma) EACH(logaddexp) EACH(polygamma) EACH(log_ndtr_derivative) \
  TENON_REMAINDERS(EACH)
// clang-format on
