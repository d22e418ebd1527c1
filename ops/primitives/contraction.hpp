// Sums of products.
#pragma once

#include "ops/build.hpp"

namespace tenon {

using Labels = std::vector<int>;

// An einsum of two operands. Each label is in at least two of the three lists, and at most once in each.
// It stays whole through derivatives and algebra, which need its structure, and is then lowered to a MatMul.
struct Contract {
  Labels left, right, result;

  static std::string_view name() { return "contract"; }
  Fields fields() { return {{"left", &left}, {"right", &right}, {"result", &result}}; }
  Type infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp& given) { return bilinear_jvp(given); }
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const;
  void check(const Form& form) const;
  void guard(Guarding& given) const;
};

// A value, with a label for each axis.
struct Labelled {
  Var value;
  Labels labels;
};
// Renumbers the labels, so that equal contractions can merge.
Var contracted(const Labelled& a, const Labelled& b, const Labels& result);

// [batch..., m, k] by [batch..., k, n]. Further pairs of operands add their products to the first.
struct MatMul {
  static constexpr bool differentiated = false;

  static std::string_view name() { return "matmul"; }
  static Type infer(const Vars& x) { return as_contraction(x[0].rank()).infer(x); }
  static void reference(const Tensors& x, const Tensor& y);
  static void check(const Form& form);
  static double flops(const Node& node);
  static bool unroll(Unrolling& given);
  static AxisList operand_axes(const Node& node, int axis);

  static Contract as_contraction(int rank);
};

}  // namespace tenon
