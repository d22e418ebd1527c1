// The scalar functions that ONNX lacks, or that readers lack in some dtype, spelled with simpler ones. Each keeps its
// corners, and nearly all the digits of its dtype. For a function of one operand, `b` is not used.
#pragma once

#include "formats/onnx/export/onnx_op.hpp"
#include "ops/scalar/scalar_math.hpp"

namespace tenon::onnx::exporting {

// For i32 and i64.
Var spelled_for_integers(Fn fn, const Var& a, const Var& b);
Var spelled_for_floats(Fn fn, const Var& a, const Var& b);

// special_functions.cpp
Var spelled_erf(const Var& x);
Var spelled_erfc(const Var& x);
Var spelled_lgamma(const Var& operand);
Var spelled_polygamma(const Var& order, const Var& operand);
// For ndtr, log_ndtr and its derivatives, ndtri and erfinv.
Var spelled_normal(Fn fn, const Var& a, const Var& b);

// By Horner's rule. There are at least two coefficients, and the constant comes first.
Var polynomial(const Var& x, const std::vector<double>& coefficients);

}  // namespace tenon::onnx::exporting
