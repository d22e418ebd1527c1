// The Lanczos recurrence, which eigenpairs and spectral densities are both read from.
//
// A basis grows from v, A v, A A v, ..., each made orthogonal to those before it. In that basis a symmetric A is a
// small tridiagonal matrix, whose eigenvalues, the Ritz values, approach A's extreme ones first. For A = diag(1, 3) and
// v along (1, 1), one step gives [2], and two give [2 1; 1 2], which has the eigenvalues 1 and 3.
#pragma once

#include "learning/curvature/flat.hpp"

namespace tenon::curvature {

// The eigenpairs of an operator within a basis.
struct Ritz {
  Vector values;            // Ascending.
  Eigen::MatrixXd vectors;  // Each column has a weight for each vector of the basis.
};

// An orthonormal basis in which the operator is tridiagonal.
class Krylov {
 public:
  // It stays orthogonal to `deflated`, which must be orthonormal and outlive it. `scale` is what is known of the
  // operator's norm, against which rounding is judged.
  Krylov(const Operator& a, Vector start, std::span<const Vector> deflated = {}, double scale = 0);

  void step();
  int steps() const { return static_cast<int>(basis_.size()); }
  // How much of the last product lies outside the basis. Zero once the basis spans an invariant subspace, after which
  // there can be no further step.
  double leak() const { return beside_.back(); }

  Ritz ritz() const;
  Vector combined(const Vector& weights) const;
  // Whether the steps so far prove that the starting vector, at length 1, has a squared component of less than `weight`
  // along any eigenvector of this value. There must be a leak.
  bool has_less_than(double weight, double eigenvalue) const;

 private:
  void orthogonalise();

  const Operator& a_;
  Vector next_;
  std::span<const Vector> deflated_;
  std::vector<Vector> basis_;
  std::vector<double> diagonal_, beside_;  // Of the tridiagonal matrix.
  double scale_;
};

}  // namespace tenon::curvature
