// Matrix products, and the determinant.
#include <tenon/linalg.hpp>

#include <sstream>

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

// Equates the extents that share a letter, and those that the ellipses stand for. A bad term is left to `einsum`.
void prepare_einsum(std::string equation, const Vars& operands) {
  std::erase(equation, ' ');
  std::istringstream terms(equation.substr(0, equation.find('-')));
  std::map<char, Dim> of_letter;
  Shape of_ellipsis;
  std::string term;
  for (std::size_t i = 0; i < operands.size() && std::getline(terms, term, ','); ++i) {
    const Shape& shape = operands[i].shape();
    const std::size_t dots = term.find('.');
    std::erase(term, '.');
    if (dots != std::string::npos && term.size() <= shape.size()) term.insert(dots, shape.size() - term.size(), '.');
    if (term.size() != shape.size()) return;
    Shape unlettered;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (term[axis] == '.') {
        unlettered.push_back(shape[axis]);
      } else if (shape[axis] != 1) {
        equate(of_letter.emplace(term[axis], shape[axis]).first->second, shape[axis]);
      }
    }
    prepare_broadcast(of_ellipsis, unlettered);
    if (unlettered.size() > of_ellipsis.size()) of_ellipsis = unlettered;
  }
}

Var einsum_of(const Call& call) {
  prepare_einsum(call.text("equation"), call.tensors());
  return wrapped_to(einsum(call.text("equation"), call.tensors()), call[0].dtype());
}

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
