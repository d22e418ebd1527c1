// Blocked factorisations of one matrix, in place. What they write has contiguous rows, and at least one.
#pragma once

#include "backends/cpu/linalg/blocks.hpp"

namespace tenon::cpu::linalg {

// The lower triangle of A becomes L, with zeros above it. False if A is not positive definite.
template <class T>
bool cholesky(const Blocks<T>& blocks, const Matrix<T>& a, std::int64_t size);
// The lower triangle of a symmetric X becomes the Y with  Y L' + L Y' = X, with zeros above it.
template <class T>
void cholesky_tangent(const Blocks<T>& blocks, const Matrix<const T>& factor, const Matrix<T>& x, std::int64_t size);
// The lower triangle of X becomes the whole of the symmetric S with  tril(S L) = tril(X).
template <class T>
void cholesky_adjoint(const Blocks<T>& blocks, const Matrix<const T>& factor, const Matrix<T>& x, std::int64_t size);

// A becomes L and U with  P A = L U, where L has a unit diagonal, and B becomes P B. False if A is singular, and
// then each pivot that was lost is zero. In f32 that is only a suspicion, and a wide one.
template <class T>
bool lu(const Blocks<T>& blocks, const Matrix<T>& a, std::int64_t size, const Matrix<T>& b, std::int64_t columns,
        T* scratch);
std::int64_t lu_scratch_elements(std::int64_t size);

// As Eigh, from the lower triangle of A. All is NaN if any of A is not finite.
void eigh(const Blocks<double>& blocks, const Matrix<const double>& a, std::int64_t size, double* values,
          const Matrix<double>& vectors, double* scratch);
std::int64_t eigh_scratch_elements(std::int64_t size);

// The diagonal of a tridiagonal matrix whose entries are not far above 1 becomes its eigenvalues, in no order.
// `beside` is destroyed. Each row of `vectors` gets an eigenvector. False if the iteration fails.
bool tridiagonal_eigh(const Blocks<double>& blocks, double* diagonal, double* beside, std::int64_t size,
                      const Matrix<double>& vectors, double* scratch);
std::int64_t tridiagonal_scratch_elements(std::int64_t size);

}  // namespace tenon::cpu::linalg
