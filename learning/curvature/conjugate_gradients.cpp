// Solves A x = b for a positive definite A, from products alone. Each step minimises x'Ax / 2 - b'x along a direction
// that is A-orthogonal to the earlier ones, so it undoes none of their work. Without rounding, n unknowns take n steps.
#include "learning/curvature/flat.hpp"

namespace tenon::curvature {

Solution conjugate_gradients(const Operator& a, const Tensors& b, const SolveOptions& options) {
  const Site site("conjugate_gradients", Location{});
  require_vector(b, a.types(), "the right side");
  if (!options.initial.empty()) require_vector(options.initial, a.types(), "the initial guess");
  if (options.preconditioner) require_vector(b, options.preconditioner->types(), "the preconditioner's vector");
  require_at_least("the tolerance", options.tolerance, 0);
  Vector target = flattened(b);
  if (!target.allFinite()) fail<NumericError>("the right side holds a NaN or an infinity");
  const double scale = target.stableNorm(), enough = options.tolerance;
  if (scale == 0) return {unflattened(target, a.types()), true, "the right side is zero"};

  // Solved for a right side of length 1, whose squares can neither overflow nor vanish.
  target /= scale;
  Solution solution{.x = {}, .reason = "it ran out of steps"};
  Vector x = options.initial.empty() ? Vector::Zero(target.size()) : Vector(flattened(options.initial) / scale);
  Vector residual = options.initial.empty() ? target : target - times(a, x), direction;
  double agreement = 0, last_checked = std::numeric_limits<double>::infinity();
  for (;; ++solution.steps) {
    // The running residual drifts from the true one, so that is checked, and taken up if it is still too large.
    if (residual.norm() <= enough) {
      residual = target - times(a, x);
      if (residual.norm() > enough && residual.norm() > std::exchange(last_checked, residual.norm()) / 2) {
        solution.reason = "rounding keeps the residual above the tolerance";
        break;
      }
      agreement = 0;
    }
    if (residual.norm() <= enough || solution.steps >= options.max_steps) break;
    const Vector preconditioned = options.preconditioner ? times(*options.preconditioner, residual) : residual;
    const double previous = std::exchange(agreement, residual.dot(preconditioned));
    direction = previous > 0 ? Vector(preconditioned + agreement / previous * direction) : preconditioned;
    const Vector bent = times(a, direction);
    if (direction.dot(bent) <= 0 || agreement <= 0) {
      solution.reason = fmt::format("the {} is not positive definite", agreement <= 0 ? "preconditioner" : "operator");
      break;
    }
    const double length = agreement / direction.dot(bent);
    x += length * direction;
    residual -= length * bent;
  }
  solution.x = unflattened(x * scale, a.types());
  solution.residual = (target - times(a, x)).norm();
  solution.converged = solution.residual <= options.tolerance;
  if (solution.converged) solution.reason = "the residual is within the tolerance";
  return solution;
}

}  // namespace tenon::curvature
