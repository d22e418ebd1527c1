// Cholesky's factorisation and its derivatives, by halves. In blocks, A = L L' says
//
//     A11 = L11 L11'        A21 = L21 L11'        A22 = L21 L21' + L22 L22'
//
// which is a smaller factorisation, a triangular solve, a product and another factorisation. The tangent differentiates
// those four steps, and the adjoint takes them backwards. Either needs about twice the work of the factorisation, where
// the closed formula's two solves and a product need twelve times.
#include "backends/cpu/linalg/factorisations.hpp"
#include "backends/cpu/linalg/tuning.hpp"

namespace tenon::cpu::linalg {

template <class T>
bool cholesky(const Blocks<T>& blocks, const Matrix<T>& a, std::int64_t size) {
  if (size <= tuning::linalg::scalar_size) return blocks.routines.single.cholesky(a, size) == 0;
  const std::int64_t top = first_half(size), rest = size - top;
  const Matrix<const T> l21 = readable(a.from(top, 0));
  if (!cholesky(blocks, a, top)) return false;
  blocks.solve({readable(a), top}, a.from(top, 0).transposed(), rest);
  blocks.subtract({a.from(top, top), l21, l21.transposed(), rest, rest, top, true});
  blocks.clear(a.from(0, top), top, rest);
  return cholesky(blocks, a.from(top, top), rest);
}

template <class T>
void cholesky_tangent(const Blocks<T>& blocks, const Matrix<const T>& factor, const Matrix<T>& x, std::int64_t size) {
  if (size <= tuning::linalg::scalar_size) return blocks.routines.single.cholesky_tangent(factor, x, size);
  const std::int64_t top = first_half(size), rest = size - top, near = first_half(top);
  const Matrix<const T> l21 = factor.from(top, 0), y = readable(x), y21 = y.from(top, 0);
  cholesky_tangent(blocks, factor, x, top);
  // X21 -= L21 Y11', in two parts, which skip half of the zeros in Y11.
  blocks.subtract({x.from(top, 0), l21, y.transposed(), rest, near, near});
  blocks.subtract({x.from(top, near), l21, y.from(near, 0).transposed(), rest, top - near, top});
  blocks.solve({factor, top}, x.from(top, 0).transposed(), rest);
  blocks.subtract({x.from(top, top), y21, l21.transposed(), rest, rest, top, true});
  blocks.subtract({x.from(top, top), l21, y21.transposed(), rest, rest, top, true});
  blocks.clear(x.from(0, top), top, rest);
  cholesky_tangent(blocks, factor.from(top, top), x.from(top, top), rest);
}

template <class T>
void cholesky_adjoint(const Blocks<T>& blocks, const Matrix<const T>& factor, const Matrix<T>& x, std::int64_t size) {
  if (size <= tuning::linalg::scalar_size) return blocks.routines.single.cholesky_adjoint(factor, x, size);
  const std::int64_t top = first_half(size), rest = size - top;
  const Matrix<const T> l21 = factor.from(top, 0), s = readable(x);
  cholesky_adjoint(blocks, factor.from(top, top), x.from(top, top), rest);
  blocks.subtract({x.from(top, 0), s.from(top, top), l21, rest, top, rest});
  blocks.solve({factor.transposed(), top, false}, x.from(top, 0).transposed(), rest);
  blocks.copy(s.from(top, 0).transposed(), x.from(0, top), top, rest);
  blocks.subtract({x, s.from(0, top), l21, top, top, rest, true});
  cholesky_adjoint(blocks, factor, x, top);
}

template bool cholesky(const Blocks<float>&, const Matrix<float>&, std::int64_t);
template bool cholesky(const Blocks<double>&, const Matrix<double>&, std::int64_t);
template void cholesky_tangent(const Blocks<float>&, const Matrix<const float>&, const Matrix<float>&, std::int64_t);
template void cholesky_tangent(const Blocks<double>&, const Matrix<const double>&, const Matrix<double>&, std::int64_t);
template void cholesky_adjoint(const Blocks<float>&, const Matrix<const float>&, const Matrix<float>&, std::int64_t);
template void cholesky_adjoint(const Blocks<double>&, const Matrix<const double>&, const Matrix<double>&, std::int64_t);

}  // namespace tenon::cpu::linalg
