// Linear algebra on the last two axes. Leading axes are a batch, and broadcast.
#pragma once

#include <tenon/var.hpp>

#pragma GCC visibility push(default)
namespace tenon::linalg {

/// x with a x = b, where b is a vector if its rank is 1. A singular matrix is a NumericError.
Var solve(Operand a, Operand b);
/// The inverse. `solve` is quicker and more accurate than a product with it.
Var inv(Operand);

/// Options of `solve_triangular`.
struct TriangularOptions {
  ByName _ = {};
  bool lower = true;
};
/// Like solve, reading only one triangle of `a`.
Var solve_triangular(Operand a, Operand b, TriangularOptions = {});

/// The lower factor of (a + a^T) / 2. A NumericError if that is not positive definite.
Var cholesky(Operand);
/// log |det a|; -inf for a singular matrix.
Var logabsdet(Operand);
/// The determinant. Above an extent of 3, derivatives beyond the first are NaN if the rank falls short by 2 or more.
Var det(Operand);
/// What `slogdet` gives.
struct SignedLog {
  Var sign;  ///< 1 or -1, and 0 for a singular matrix.
  Var logabsdet;
};
/// The determinant in a form that cannot overflow.
SignedLog slogdet(Operand);

/// The matrix exponential. It is NaN for a matrix whose 1-norm is not finite, or is over 1.3e19.
Var expm(Operand);

/// Functions of (a + a^T) / 2, through its eigenvalues. Their derivatives are right where those are equal too.
Var expm_symmetric(Operand);
/// A NumericError unless the matrix is positive definite.
Var logm_symmetric(Operand);
/// A NumericError if an eigenvalue is negative by more than rounding.
Var sqrtm_symmetric(Operand);
/// The exponent broadcasts against the batch, and has derivatives too. The matrix must be as for `sqrtm_symmetric`,
/// unless the exponent is a plain whole number; and regular, if it is negative.
Var powm_symmetric(Operand a, Operand exponent);

/// As in NumPy: a square matrix with this vector on a diagonal, or that diagonal of this matrix. Offsets count upwards.
Var diag(Operand, int offset = 0);
/// The cross product of the vectors of 3 along one axis. The other axes broadcast.
Var cross(Operand a, Operand b, int axis = -1);

/// What `eigh` gives.
struct Eigensystem {
  Var values;   ///< Ascending.
  Var vectors;  ///< One in each column, with its largest entry positive.
};

/// The functions of these names, without their NumericErrors. A matrix that fails gets NaN for its result and its
/// derivatives, and the others of its batch or `vmap` are not affected. So a sampler can reject it.
namespace or_nan {
/// NaN for a singular matrix.
Var solve(Operand a, Operand b), solve_triangular(Operand a, Operand b, TriangularOptions = {}), inv(Operand);
/// NaN for a matrix that is not positive definite.
Var cholesky(Operand), logm_symmetric(Operand);
/// NaN for a matrix that has no such real power.
Var sqrtm_symmetric(Operand), powm_symmetric(Operand a, Operand exponent);
/// A singular matrix still has -inf. Its derivatives are NaN.
Var logabsdet(Operand);
/// Likewise.
SignedLog slogdet(Operand);
/// All NaN for a matrix with an entry that is not finite.
Eigensystem eigh(Operand);
}  // namespace or_nan

/// Of (a + a^T) / 2. An eigenvector whose value is repeated has no derivative, and gives NaN for it.
Eigensystem eigh(Operand);

// ---- Matrices of any shape: m by n, with k = min(m, n). One that is not finite gives NaN, and no error ----

/// What `qr` gives.
struct QrFactors {
  Var q;  ///< m by k, with orthonormal columns.
  Var r;  ///< k by n and upper triangular, with no negative on its diagonal.
};
/// a = q r. From the first column of `a` that depends on those before it, the factors' derivatives are NaN.
QrFactors qr(Operand);

/// What `svd` gives.
struct SingularSystem {
  Var u;       ///< m by k, with orthonormal columns.
  Var values;  ///< Descending, and never negative.
  Var vt;      ///< k by n, with orthonormal rows. The largest entry of each is positive.
};
/// a = u diag(values) vt. A vector whose value is repeated has no derivative, and gives NaN for it.
SingularSystem svd(Operand);
/// The values of `svd`. Their first derivative needs no gaps between them.
Var svdvals(Operand);

/// Options of `lstsq`.
struct LstsqOptions {
  ByName _ = {};
  /// Singular values up to this fraction of the largest count as zero. By default, those that are only rounding do.
  std::optional<double> rcond = {};
};
/// The shortest x among those that bring a x nearest to b, at any rank. b is a vector if its rank is 1.
Var lstsq(Operand a, Operand b, LstsqOptions = {});

}  // namespace tenon::linalg
#pragma GCC visibility pop
