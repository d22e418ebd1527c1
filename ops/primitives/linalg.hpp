// Primitives on stacks of square matrices. Their operands have the same leading axes.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// What comes of a matrix that cannot be factorised: a NumericError, or NaN throughout its own result.
enum class OnFailure : std::uint8_t { throws, gives_nan };
Traits traits_for(OnFailure on_failure);

// x with a x = b, reading only one part of a.
struct Solve {
  enum class Part : std::uint8_t { whole, lower, upper } part;
  OnFailure on_failure = OnFailure::throws;

  std::string_view name() const;
  Traits traits() const { return traits_for(on_failure); }
  static Type infer(const Vars& x) { return type_of(x[1]); }
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const;
  static void check(const Form& form);
  void guard(Guarding& given) const;
  double flops(const Node& node) const;
  bool unroll(Unrolling& given) const;

  // Whether a pivot is no more than the rounding of the terms that cancelled to give it.
  static bool is_lost(double pivot, double cancelled, std::int64_t size);
  [[noreturn]] static void refuse(std::int64_t matrix, std::int64_t count);
};

// Of the symmetric part of a matrix.
struct Cholesky {
  OnFailure on_failure = OnFailure::throws;

  std::string_view name() const { return on_failure == OnFailure::throws ? "cholesky" : "cholesky_or_nan"; }
  Traits traits() const { return traits_for(on_failure); }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp& given);
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  static void check(const Form& form);
  static double flops(const Node& node);
  bool unroll(Unrolling& given) const;

  [[noreturn]] static void refuse(std::int64_t matrix, std::int64_t count);
};

// What a kernel for either of those calls when a matrix fails; or null, if it is to give NaN.
template <class Factorisation>
auto refusal_of(const Factorisation& op) {
  return op.on_failure == OnFailure::throws ? &Factorisation::refuse : nullptr;
}

// The R-op of Cholesky, or its transpose. Operands: the factor L, of which only the lower triangle is read, and X.
//
//     tangent    the lower triangular Y with   Y L' + L Y' = (X + X') / 2
//     adjoint    the symmetric S with          tril(2 S L) = tril(X)
//
// Solves and products could say the same, but would not know that their operands are triangular or symmetric.
struct CholeskyDerivative {
  bool adjoint;

  std::string_view name() const { return adjoint ? "cholesky_adjoint" : "cholesky_tangent"; }
  static Type infer(const Vars& x) { return type_of(x[1]); }
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(*this, all_with_lanes(given)); }
  static void check(const Form& form);
  void guard(Guarding& given) const;
  static double flops(const Node& node) { return 2 * Cholesky::flops(node); }
  bool unroll(Unrolling& given) const;
};

// The factors of  A[rows] = L U, in one matrix without L's unit diagonal; and those rows. It never fails: a pivot that
// is lost is zero, and all that comes after it means nothing.
struct Lu {
  static std::string_view name() { return "lu"; }
  static Types infer(const Vars& x);
  static void reference(const Tensors& x, const Tensors& y);
  static Vars jvp(const Jvp& given);
  Vars batch(const Batching& given) const { return emit_all(*this, given.x); }
  static void check(const Form& form);
  static double flops(const Node& node) { return 2 * Cholesky::flops(node); }

  // With a unit diagonal, for `solve_lower`.
  static Var lower_factor(const Var& factors);
  // Of each matrix of a stack: x[rows].
  static Var with_rows(const Var& x, const Var& rows);
};

struct LogAbsDet {
  static std::string_view name() { return "logabsdet"; }
  static Type infer(const Vars& x) { return {x[0].dtype(), part_of(x[0].shape(), 0, x[0].shape().size() - 2)}; }
  static void reference(const Tensors& x, const Tensor& y);
  static Var jvp(const Jvp& given);
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  static void check(const Form& form);
  static bool unroll(Unrolling& given);
};

// Of a symmetric matrix: ascending values, and a column for each whose largest entry is positive.
struct Eigh {
  static std::string_view name() { return "eigh"; }
  static Traits traits() { return {.has_poles = true}; }
  static Types infer(const Vars& x);
  static void reference(const Tensors& x, const Tensors& y);
  static Vars jvp(const Jvp& given);
  Vars batch(const Batching& given) const { return emit_all(*this, given.x); }
  static void check(const Form& form);

  // Entries this close in size are tied for largest, and the first of them is made positive.
  static constexpr double tie = 1 - 1e-9;
};

// Operands: a symmetric matrix A, its values w and vectors Q from Eigh, and a matrix B. Column j of the result is
// (w[j] - A)^+ B[:, j], which is how eigenvector j moves. It is NaN where w[j] is not simple. A column's derivatives
// use no other eigenvector, so those of a simple one exist at every order, whatever the rest of the spectrum.
struct Resolvent {
  static std::string_view name() { return "resolvent"; }
  static Traits traits() { return {.has_poles = true}; }
  static Type infer(const Vars& x) { return type_of(x[3]); }
  static void reference(const Tensors& x, const Tensor& y);
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(*this, all_with_lanes(given)); }
  static void check(const Form& form);
  static void guard(Guarding& given);

  // The same value from other primitives. The extents must be bound.
  static Var lowered(const Vars& x);
};

}  // namespace tenon
