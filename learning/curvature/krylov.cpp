#include "learning/curvature/krylov.hpp"

#include <tenon/linalg.hpp>

#include "ops/build.hpp"

#include "core/never_destroyed.hpp"

namespace tenon::curvature {

Krylov::Krylov(const Operator& a, Vector start, std::span<const Vector> deflated, double scale)
    : a_(a), next_(std::move(start)), deflated_(deflated), scale_(scale) {
  orthogonalise();
}

void Krylov::step() {
  const Vector& latest = basis_.emplace_back(next_.normalized());
  next_ = times(a_, latest);
  scale_ = std::max(scale_, next_.norm());
  diagonal_.push_back(latest.dot(next_));
  orthogonalise();
  beside_.push_back(next_.norm() > 16 * epsilon_of(a_.types()) * scale_ ? next_.norm() : 0);
}

Ritz Krylov::ritz() const {
  static const NeverDestroyed eigensystem([] {
    const Var matrix = input("matrix", f64, {"n", "n"});
    const auto [values, vectors] = linalg::eigh(matrix);
    return compile({matrix}, {values, transpose(vectors)}, {.device = Device::cpu()});
  }());
  Eigen::MatrixXd matrix = Eigen::MatrixXd::Zero(steps(), steps());
  for (int i = 0; i < steps(); ++i) {
    matrix(i, i) = at(diagonal_, i);
    if (i > 0) matrix(i, i - 1) = matrix(i - 1, i) = at(beside_, i - 1);
  }
  const Tensors found = (*eigensystem)(Tensor::borrow(matrix.data(), {steps(), steps()}));
  return {flattened({found[0]}), flattened({found[1]}).reshaped(steps(), steps())};
}

Vector Krylov::combined(const Vector& weights) const {
  Vector total = Vector::Zero(next_.size());
  for (int i = 0; i < steps(); ++i) total += weights[i] * at(basis_, i);
  return total;
}

// Vector k of the basis is p_k(A) times the start, for a polynomial p_k that follows the same recurrence. So if the
// start has the component c along an eigenvector, vector k has c p_k(eigenvalue). The squares of those add up to at
// most 1.
bool Krylov::has_less_than(double weight, double eigenvalue) const {
  double previous = 0, current = 1, squares = 1;
  for (int k = 0; k < steps(); ++k) {
    const double unscaled = (eigenvalue - at(diagonal_, k)) * current - (k > 0 ? at(beside_, k - 1) * previous : 0);
    previous = std::exchange(current, unscaled / at(beside_, k));
    squares += current * current;
    if (weight * squares > 1) return true;
  }
  return false;
}

// Twice is enough, and without it rounding makes false copies of the extreme eigenvalues.
void Krylov::orthogonalise() {
  for (int pass = 0; pass < 2; ++pass)
    for (const std::span<const Vector> vectors : {deflated_, std::span<const Vector>(basis_)})
      for (const Vector& earlier : vectors) next_ -= earlier.dot(next_) * earlier;
}

}  // namespace tenon::curvature
