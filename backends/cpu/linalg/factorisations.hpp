// Blocked factorisations of one matrix, in place. What they write has contiguous rows, and at least one.
#pragma once

#include "backends/cpu/linalg/blocks.hpp"

namespace tenon::cpu::linalg {

// The lower triangle of A becomes L, with zeros above it. False if A is not positive definite.
bool cholesky(const Blocks& blocks, const Writable& a, std::int64_t size);
// The lower triangle of a symmetric X becomes the Y with  Y L' + L Y' = X, with zeros above it.
void cholesky_tangent(const Blocks& blocks, const Readable& factor, const Writable& x, std::int64_t size);
// The lower triangle of X becomes the whole of the symmetric S with  tril(S L) = tril(X).
void cholesky_adjoint(const Blocks& blocks, const Readable& factor, const Writable& x, std::int64_t size);

// A becomes L and U with  P A = L U, where L has a unit diagonal, and B becomes P B. False if A is singular.
bool lu(const Blocks& blocks, const Writable& a, std::int64_t size, const Writable& b, std::int64_t columns,
        double* scratch);
std::int64_t lu_scratch_elements(std::int64_t size);

// As Eigh, from the lower triangle of A. All is NaN if any of A is not finite.
void eigh(const Blocks& blocks, const Readable& a, std::int64_t size, double* values, const Writable& vectors,
          double* scratch);
std::int64_t eigh_scratch_elements(std::int64_t size);

// The diagonal of a tridiagonal matrix whose entries are not far above 1 becomes its eigenvalues, in no order.
// `beside` is destroyed. Each row of `vectors` gets an eigenvector. False if the iteration fails.
bool tridiagonal_eigh(const Blocks& blocks, double* diagonal, double* beside, std::int64_t size,
                      const Writable& vectors, double* scratch);
std::int64_t tridiagonal_scratch_elements(std::int64_t size);

}  // namespace tenon::cpu::linalg
