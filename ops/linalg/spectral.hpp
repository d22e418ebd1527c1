// Functions of a symmetric matrix in the basis of its eigenvectors, with derivatives that never divide by a gap.
//
// For any fixed orthogonal Q,  f(A) = Q f(Q' A Q) Q'.  With A's eigenvectors as that constant, the value of D = Q' A Q
// is diagonal, though its tangents are not. So eigenvectors, which have no derivative at equal values, need none.
//
// Here x is {D}, or {D, p} for a power, where p has the shape of D but for two last extents of 1.
#pragma once

#include "ops/build.hpp"

namespace tenon {

enum class Spectral : std::uint8_t { exp, log, sqrt, power };

// The diagonal matrices that have these rows as their diagonals.
Var diagonal_matrices(const Var& diagonals);
// f(D).
Var function_of_diagonal(Spectral function, const Vars& x);
// Its derivative as D moves in a direction.
Var derivative_at_diagonal(Spectral function, const Vars& x, const Var& direction);

// That derivative. Operands: weights, a direction E, and x. As Daleckii and Krein showed, it is E times the divided
// differences of f between the entries of D, which are the weights. That holds only at a diagonal D, so the weights are
// not differentiated: the R-op works from x.
struct SpectralDerivative {
  Spectral function;

  std::string_view name() const;
  static Traits traits() { return {.has_poles = true}; }
  static Type infer(const Vars& x) { return type_of(x[1]); }
  static void reference(const Tensors& x, const Tensor& y);
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(*this, all_with_lanes(given)); }
  void check(const Form& form) const;
  static void guard(Guarding& given);

  // The same value from other primitives.
  static Var lowered(VarSpan x) { return x[0] * x[1]; }
};

}  // namespace tenon
