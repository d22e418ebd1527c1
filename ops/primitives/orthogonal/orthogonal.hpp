// Primitives on stacks of m by n matrices, which they take apart with orthogonal factors. Here k = min(m, n).
// None can fail: a matrix that is not finite gives NaN throughout its own results.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// A = Q R. Q is m by k with orthonormal columns, and R is k by n and upper triangular, with no negative on its
// diagonal.
struct Qr {
  static std::string_view name() { return "qr"; }
  static Traits traits() { return {.has_poles = true}; }
  static Types infer(const Vars& x);
  static void reference(const Tensors& x, const Tensors& y);
  static Vars jvp(const Jvp& given);
  Vars batch(const Batching& given) const { return emit_all(*this, given.x); }
  static void check(const Form& form);
  static double flops(const Node& node);
};

// A = U diag(s) V'. The results are U, s and V, with k columns each. The values descend, and each column of V has its
// largest entry positive, with ties as in Eigh.
struct Svd {
  static std::string_view name() { return "svd"; }
  static Traits traits() { return {.has_poles = true}; }
  static Types infer(const Vars& x);
  static void reference(const Tensors& x, const Tensors& y);
  static Vars jvp(const Jvp& given);
  Vars batch(const Batching& given) const { return emit_all(*this, given.x); }
  static void check(const Form& form) { Qr::check(form); }
  static double flops(const Node& node) { return 4 * Qr::flops(node); }

  // Jacobi's method leaves alone a column whose squared length is this small, beside entries near 1. Such a column may
  // be rounding that lies in the span of the others, and would shrink for ever.
  static constexpr double negligible_square = 1e-60;
  static constexpr int most_sweeps = 60;
};

// The values of Svd alone, which take less work.
struct SingularValues {
  static std::string_view name() { return "singular_values"; }
  static Type infer(const Vars& x) { return Svd::infer(x)[1]; }
  static void reference(const Tensors& x, const Tensor& y);
  static Var jvp(const Jvp& given);
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  static void check(const Form& form) { Qr::check(form); }
  static double flops(const Node& node) { return Qr::flops(node); }
};

// Operands: A, its s and V from Svd, and a matrix B of V's shape. Column j of the result is (s[j]^2 - A'A)^+ B[:, j],
// which is how column j of V moves. It is the Resolvent of A'A, but never forms that product or the squares, in which
// small values would be lost. It is NaN where s[j] is not simple.
struct GramResolvent {
  static std::string_view name() { return "gram_resolvent"; }
  static Traits traits() { return {.has_poles = true}; }
  static Type infer(const Vars& x) { return type_of(x[3]); }
  static void reference(const Tensors& x, const Tensor& y);
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(*this, all_with_lanes(given)); }
  static void check(const Form& form);
  static void guard(Guarding& given);

  // The same value from other primitives.
  static Var lowered(const Vars& x);
};

// A^+ B, for the operands A and B: the shortest of the X that bring A X nearest to B.
struct LeastSquares {
  // Singular values up to this fraction of the largest count as zero. If it is negative, those up to rounding do.
  double rcond = -1;

  static std::string_view name() { return "lstsq"; }
  Fields fields() { return {{"rcond", &rcond}}; }
  static Type infer(const Vars& x);
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const;
  void check(const Form& form) const;
  static void guard(Guarding& given);
  static double flops(const Node& node);

  // The fraction that applies to a matrix whose longer side is given; and the same for `a`, as an f64 of the graph.
  double cutoff(DType dtype, std::int64_t longer_side) const;
  Var cutoff(const Var& a) const;
  // For a `b` with leading axes that `a` lacks. They become more columns, so that `a` is factorised once.
  Var on_shared_matrix(const Var& a, const Var& b) const;
};

// The first of descending values, on an axis of extent 1. It is 0 if there is none.
Var first_of(const Var& values);

}  // namespace tenon
