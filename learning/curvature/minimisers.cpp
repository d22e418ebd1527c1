// L-BFGS and trust-region Newton-CG. Both walk downhill by the minimum of a quadratic model of the cost. L-BFGS learns
// the model's curvature from its last few steps, and searches along the line that it gives. Newton-CG takes the
// curvature from products with a matrix, and trusts the model only within a radius.
#include <tenon/autodiff.hpp>

#include <deque>

#include "graph/value_map.hpp"
#include "learning/curvature/flat.hpp"
#include "learning/curvature/ranks.hpp"
#include "ops/build.hpp"

namespace tenon::curvature {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// L-BFGS learns from a step only if the gradient grew along it, by at least this cosine.
constexpr double least_secant_cosine = 1e-10;
// The agreement is the fall in the cost over the fall that the model foresaw. It decides whether a step is taken, and
// whether the radius shrinks or grows.
constexpr double least_agreement = 0.01, poor_agreement = 0.25, good_agreement = 0.75;
constexpr double greatest_radius = 1e100;

struct Point {
  Vector x, gradient;
  double cost;

  bool is_finite() const { return std::isfinite(cost) && gradient.allFinite(); }
};

// The walk from point to point. The parameters hold a trial point only while it is evaluated.
class Descent {
 public:
  Descent(const Problem& problem, const Tensors& arguments)
      : problem_(problem), arguments_(arguments), types_(types_of(problem.parameters())) {
    for (const Var& parameter : problem.parameters()) accepted_.push_back(parameter.value());
    here_ = evaluated(flattened(accepted_));
  }

  const Point& here() const { return here_; }
  const Types& types() const { return types_; }
  // A change in the cost that rounding alone could make.
  double noise() const { return 4 * epsilon_of(types_) * std::abs(here_.cost); }

  Point tried(const Vector& step) {
    const Tensors trial = unflattened(here_.x + step, types_);
    set(trial);
    try {
      Point point = evaluated(flattened(trial));
      set(accepted_);
      return point;
    } catch (const NumericError&) {
      // A matrix that cannot be factorised marks the edge of the cost's domain, just as a NaN does.
      set(accepted_);
      return {flattened(trial), Vector::Constant(step.size(), not_a_number), not_a_number};
    } catch (...) {
      set(accepted_);
      throw;
    }
  }

  void accept(Point point) {
    set(accepted_ = unflattened(point.x, types_));
    here_ = std::move(point);
  }

  // `step` returns why it could not be taken, or null.
  Minimum run(int max_steps, double tolerance, const std::function<bool(const Minimum&)>& keep_going,
              FunctionRef<const char*()> step) {
    require_at_least("the tolerance", tolerance, 0);
    for (const char* obstacle = nullptr;; report.steps += obstacle == nullptr ? 1 : 0) {
      report.cost = here_.cost;
      report.gradient = here_.x.size() > 0 ? here_.gradient.lpNorm<Eigen::Infinity>() : 0;
      report.converged = here_.is_finite() && report.gradient <= tolerance;
      const bool is_stopped = obstacle == nullptr && report.steps > 0 && keep_going && !keep_going(report);
      if (!here_.is_finite()) return stopped("the cost or its gradient is not finite at the start");
      if (report.converged) return stopped("the gradient is within the tolerance");
      if (obstacle != nullptr) return stopped(obstacle);
      if (is_stopped) return stopped("keep_going said no");
      if (report.steps >= max_steps) return stopped("it ran out of steps");
      obstacle = step();
    }
  }

  Minimum report;

 private:
  Minimum stopped(const char* reason) {
    report.reason = reason;
    return report;
  }

  void set(const Tensors& values) const {
    for (std::size_t i = 0; i < values.size(); ++i) problem_.parameters()[i].set_value(values[i]);
  }

  Point evaluated(Vector x) {
    ++report.evaluations;
    const Tensors results = problem_.function()(arguments_);
    return {std::move(x), flattened(part_of(results, 1)), results[0].item<double>()};
  }

  const Problem& problem_;
  const Tensors& arguments_;
  Types types_;
  Tensors accepted_;
  Point here_;
};

// Doubles, then bisects, until the cost has fallen enough and the slope has flattened: the Wolfe conditions.
std::optional<Point> line_search(Descent& descent, const Vector& direction) {
  constexpr double least_fall = 1e-4, most_slope = 0.9;
  constexpr int most_trials = 50;
  const double slope = descent.here().gradient.dot(direction);
  std::optional<Point> best;
  double too_short = 0, too_long = infinity, length = 1;
  for (int trial = 0; trial < most_trials; ++trial) {
    Point point = descent.tried(length * direction);
    if (point.x == descent.here().x) break;
    const double change = point.cost - descent.here().cost, new_slope = point.gradient.dot(direction);
    // Where rounding hides the fall, the slopes still show it.
    const bool falls =
        std::abs(change) <= descent.noise() ? new_slope <= -most_slope * slope : change <= least_fall * length * slope;
    if (point.is_finite() && falls) {
      best = std::move(point);
      if (new_slope >= most_slope * slope) break;
      too_short = length;
    } else {
      too_long = length;
    }
    length = std::isinf(too_long) ? 2 * length : (too_short + too_long) / 2;
  }
  return best;
}

struct Secant {
  Vector step, change;  // Of the point, and of the gradient.
};

// The two-loop recursion: minus the gradient, times an inverse Hessian that maps each change back to its step. In one
// dimension that is the secant method. If a step of 1 raised the gradient by 4, a gradient of 2 gives the direction
// -0.5.
Vector quasi_newton_direction(Vector gradient, const std::deque<Secant>& newest_first) {
  if (newest_first.empty()) return -gradient / std::max(gradient.norm(), 1.0);
  std::vector<double> weights;
  for (const auto& [step, change] : newest_first)
    gradient -= weights.emplace_back(step.dot(gradient) / step.dot(change)) * change;
  gradient *= newest_first[0].step.dot(newest_first[0].change) / newest_first[0].change.squaredNorm();
  for (std::size_t i = newest_first.size(); i-- > 0;) {
    const auto& [step, change] = newest_first[i];
    gradient += (weights[i] - change.dot(gradient) / step.dot(change)) * step;
  }
  return -gradient;
}

struct Proposal {
  Vector step;
  double fall;  // That the quadratic model foresees.
  bool reaches_edge;
  int products;
};

// Steihaug's conjugate gradients, which stop at the edge of the trust region.
Proposal propose_step(const Operator& a, const Vector& gradient, double radius, int max_products) {
  Proposal found{Vector::Zero(gradient.size()), 0, false, 0};
  Vector residual = -gradient, direction = residual;
  const double enough = std::min(0.1, std::sqrt(gradient.norm())) * gradient.norm();
  while (found.products < max_products && !found.reaches_edge && residual.norm() > enough) {
    const Vector bent = times(a, direction);
    ++found.products;
    const double bend = direction.dot(bent), size = residual.squaredNorm(), along = found.step.dot(direction);
    const double room = std::max(radius * radius - found.step.squaredNorm(), 0.0);
    const double to_edge = room / (along + std::sqrt(along * along + direction.squaredNorm() * room));
    found.reaches_edge = bend <= 0 || size / bend >= to_edge;
    const double length = found.reaches_edge ? to_edge : size / bend;
    found.step += length * direction;
    found.fall += length * (residual.dot(direction) - length * bend / 2);
    residual -= length * bent;
    direction = residual + residual.squaredNorm() / size * direction;
  }
  return found;
}

}  // namespace

Problem::Problem(const Vars& inputs, Operand cost, const Vars& parameters, const CompileOptions& options)
    : parameters_(parameters) {
  const Site site("Problem", {{"cost", cost}});
  if (!options.updates.empty()) fail<GraphError>("a problem cannot have updates");
  ValueMap<bool> listed;
  for (const Var& parameter : parameters)
    if (made_by<Shared>(parameter) == nullptr || std::exchange(listed[parameter], true))
      fail<GraphError>("{} is not a shared variable, or is listed twice", describe(parameter));
  const Var whole = over_shares_of(inputs, {*cost}, options.ranks)[0];
  function_ = compile(inputs, joined(Vars{whole}, grad(whole, parameters)), without_ranks(options));
}

Minimum lbfgs(const Problem& problem, const Tensors& arguments, const LbfgsOptions& options) {
  const TrapsOff traps_off;
  require_at_least("lbfgs: the history", options.history, 1);
  Descent descent(problem, arguments);
  std::deque<Secant> secants;
  return descent.run(options.max_steps, options.tolerance, options.keep_going, [&]() -> const char* {
    const auto search = [&] { return line_search(descent, quasi_newton_direction(descent.here().gradient, secants)); };
    std::optional<Point> next = search();
    if (!next && !std::exchange(secants, {}).empty()) next = search();
    if (!next) return "no step along the gradient lowers the cost";
    Secant secant{next->x - descent.here().x, next->gradient - descent.here().gradient};
    if (secant.step.dot(secant.change) > least_secant_cosine * secant.step.norm() * secant.change.norm())
      secants.push_front(std::move(secant));
    if (std::ssize(secants) > options.history) secants.pop_back();
    descent.accept(std::move(*next));
    return nullptr;
  });
}

Minimum newton_cg(const Problem& problem, const Matrix& matrix, const Tensors& arguments,
                  const NewtonOptions& options) {
  const TrapsOff traps_off;
  require_at_least("newton_cg: max_products", options.max_products, 1);
  if (!std::isnormal(options.radius) || options.radius < 0)
    fail<Error>("newton_cg: the radius must be positive and finite, but is {}", options.radius);
  Descent descent(problem, arguments);
  double& radius = descent.report.radius = options.radius;
  return descent.run(options.max_steps, options.tolerance, options.keep_going, [&]() -> const char* {
    const Operator a = matrix.at(arguments);
    if (a.types() != descent.types()) fail<ShapeError>("newton_cg: the matrix is not over the problem's parameters");
    for (const Point& here = descent.here();;) {
      const Proposal model = propose_step(a, here.gradient, radius, options.max_products);
      descent.report.products += model.products;
      Point next = descent.tried(model.step);
      if (next.x == here.x || !(model.fall > 0)) return "no step within any radius lowers the cost";
      // Where rounding hides the fall, the gradients at both ends still show it.
      const double change = here.cost - next.cost;
      const double fall =
          std::abs(change) > descent.noise() ? change : -model.step.dot(here.gradient + next.gradient) / 2;
      const double agreement = next.is_finite() ? fall / model.fall : 0;
      if (agreement < poor_agreement) radius = model.step.norm() / 4;
      if (agreement > good_agreement && model.reaches_edge) radius = std::min(2 * radius, greatest_radius);
      if (agreement <= least_agreement) continue;
      descent.accept(std::move(next));
      return nullptr;
    }
  });
}

}  // namespace tenon::curvature
