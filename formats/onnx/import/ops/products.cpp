// Matrix products, and the determinant.
#include <tenon/linalg.hpp>

#include "formats/onnx/import/ops/formulas.hpp"
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

Var gemm(const Call& call) {
  const auto factor = [&](std::size_t input, std::string_view flag) {
    return call.flag(flag) && call[input].rank() >= 2 ? matrix_transpose(call[input]) : call[input];
  };
  const auto scaled = [&](const Var& x, std::string_view name) {
    return call.real(name, 1) == 1 ? x : x * call.real(name);
  };
  Var result = scaled(multiplied(factor(0, "transA"), factor(1, "transB")), "alpha");
  if (call.has(2) && call.real("beta", 1) != 0) {
    prepare_broadcast(result.shape(), call[2].shape());
    result += expanded(scaled(call[2], "beta"), result.shape());
  }
  return as_dtype(result, call[0].dtype());
}

// A vector of zero points has one for each row of the left factor, or for each column of the right.
Var integer_matmul(const Call& call) {
  Var left = cast(call[0], i32), right = cast(call[1], i32);
  if (call.has(2)) left -= call[2].rank() == 1 ? expand_dims(call[2], 1) : call[2];
  if (call.has(3)) right -= call[3];
  return multiplied(left, right);
}

Var einsum_of(const Call& call) { return wrapped_to(einsum(call.text("equation"), call.tensors()), call[0].dtype()); }

}  // namespace

Translations product_ops() {
  return {
      {"MatMul", [](const Call& call) { return multiplied(call[0], call[1]); }},
      {"MatMulInteger", integer_matmul},
      {"Gemm", gemm, "alpha beta transA transB"},
      {"Det", [](const Call& call) { return linalg::det(agreeing(call[0], -1, call[0].dim(-2))); }},
      {"Einsum", einsum_of, "equation"},
  };
}

}  // namespace tenon::onnx
