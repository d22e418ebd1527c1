// Implicit differentiation: a solution is differentiated by its equation, and not by the steps that found it.
//
// If r(x, p) = 0 for every p, then J dx = -dr, where J is r's Jacobian in x and dr is r's tangent with x held. So the
// derivative of a root is a linear solve. That is a primitive whose derivatives are linear solves too.
#include <cmath>

#include "autodiff/guards.hpp"
#include "autodiff/solvers/methods.hpp"
#include "autodiff/transforms.hpp"
#include "graph/emit.hpp"
#include "graph/traverse.hpp"
#include "ops/custom_rules.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/linear_solve.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/separate.hpp"
#include "ops/tracing.hpp"

namespace tenon::solvers {
namespace {

// ---- Linear systems ----

// A system is given by a linear map M. Its matrix A is M itself, or I - M for a fixed point.
struct Method {
  // Solves and checks. The largest element of b is 1 or 0.
  std::function<Var(const VectorMap& map, const Var& b)> solve;
  bool is_fixed_point;
};

VectorMap applying(const VectorMap& map, bool is_fixed_point) {
  return is_fixed_point ? [map](const Var& x) { return x - map(x); } : map;
}

Method checking(const LinearMethod& method, const Demands& demands, bool is_fixed_point = false) {
  const auto solve = [=](const VectorMap& map, const Var& b) {
    const VectorMap apply = applying(map, is_fixed_point);
    const Var x = method(apply, b, demands.goal);
    // A large x leaves a residual however exact it is. But a singular system has a huge x, so that excuse has a limit.
    const double epsilon = epsilon_of(demands.precision);
    const Var rounding = minimum(rounding_units * epsilon * reach_of(apply, abs(x)), std::pow(epsilon, 0.25));
    return judged({x, largest_of(maximum(abs(apply(x) - b) - rounding, 0)), largest_of(b), demands.accepted}, demands);
  };
  return {solve, is_fixed_point};
}

// Where repeating a step converges, so does repeating its derivative.
Method repeating(const Demands& demands) {
  const auto solve = [=](const VectorMap& map, const Var& b) {
    return judged(by_repeating([&](const Var& x) { return map(x) + b; }, b, demands.goal), demands);
  };
  return {solve, true};
}

// Tangents come in any size, and squares of those must not underflow. One that is not finite is no fault of the solver.
Var solved_at_any_scale(const Method& method, const VectorMap& map, const Var& b) {
  const Var size = largest_of(b);
  return size * method.solve(map, where(isfinite(size) & (size > 0), b / size, 0));
}

// The guarded form of a graph that is linear in `vector`. What only reverse mode needs may have no forward rule, so a
// missing one is an error only once a derivative would run it.
Var guarded_if_possible(const Var& linear, const Var& vector) {
  try {
    return guarded({linear}, {vector}, {vector}, Direction::forward)[0];
  } catch (const MissingRule&) {
    return linear;
  }
}

Var transposed_map(const Var& image, const Var& vector) {
  try {
    return or_zeros(transpose_linear({image}, {vector}, {vector})[0], type_of(vector));
  } catch (const GraphError& error) {
    fail<GraphError>("the map must be linear, and have a transpose, but:\n{}", error.what());
  }
}

// A^-1 b, where `image` is M `vector`, and `forward` is that as it is to run.
Var emit_solve(const Var& vector, const Var& image, const Var& forward, const Var& b, const Method& method,
               const Method& transposed_method) {
  const Var pulled = transposed_map(image, vector);
  const Traced map({vector}, forward);
  const Traced transposed({vector}, guarded({pulled}, {vector}, {vector}, Direction::reverse)[0]);

  const InControlFlow in_control_flow;
  const Trace trace;
  const Vars results{solved_at_any_scale(method, map, vector), applying(map, method.is_fixed_point)(vector),
                     solved_at_any_scale(transposed_method, transposed, vector),
                     applying(transposed, method.is_fixed_point)(vector)};
  const Vars captured = trace.captured_by(results, {vector});
  const auto body = [&](std::size_t i) { return closed_over({results[i]}, joined(Vars{vector}, captured)); };
  return emit(LinearSolve{{body(0), body(1)}, {body(2), body(3)}}, joined(Vars{b}, captured));
}

// ---- Roots ----

// `solution` as a root or a fixed point of f. The proxy is a step of Newton's method, with the Jacobian held.
Var as_solution(const Var& solution, const Traced& f, const Method& method) {
  const auto newtons_step = [&](const Vars& root, const Vars& held, const Vars& moving) {
    const Origin origin = Site::origin();
    const Site site(Origin{origin.function, origin.where, true});
    const Var value = f.capturing(held)(root), vector = placeholder(type_of(solution));
    const Var image = or_zeros(push_forward({value}, root, {vector})[0], type_of(vector));
    const Var moved = f.capturing(moving)(root), shortfall = method.is_fixed_point ? moved - root[0] : -moved;
    return Vars{emit_solve(vector, image, guarded_if_possible(image, vector), shortfall, method, method)};
  };
  return with_derivative_of(newtons_step, {solution}, f.captured)[0];
}

// What `fixed_point` and `find_root` have in common.
struct Problem {
  Problem(const Map& map, const Vars& guess, const Options& given)
      : options(given),
        unknowns(guess),
        demands(options.tolerance, options.max_steps, options.on_failure, unknowns.narrowest_dtype()),
        linear_demands(demands.for_derivatives(options.max_linear_steps)),
        linear(linear_method(options.linear_solver, unknowns)),
        initial(unknowns.flattened(guess, "the initial guess")),
        f(Traced::of(unknowns.on_vector(map), unknowns.vector_type())) {}

  Var by_users_solver() const {
    const Vars found = call_back(options.solver, unknowns.on_values(f), unknowns.unflattened(initial), demands.goal);
    return unknowns.flattened(found, "the solver's result");
  }

  const Options& options;
  Unknowns unknowns;
  Demands demands, linear_demands;
  LinearMethod linear;
  Var initial;
  Traced f;
};

}  // namespace

Vars linear_solve(const Map& apply, const Vars& b, const LinearOptions& options, Location where) {
  const Site site("linear_solve", where, b);
  const Unknowns unknowns(b);
  const Demands demands(options.tolerance, options.max_steps, options.on_failure, unknowns.narrowest_dtype());
  const Traced map = Traced::of(unknowns.on_vector(apply), unknowns.vector_type());
  const Var vector = placeholder(unknowns.vector_type()), image = map(vector);
  const Solver& transposed = options.transposed_solver ? options.transposed_solver : options.solver;
  return unknowns.unflattened(emit_solve(vector, separated({image}, {vector}, map.captured)[0], image,
                                         unknowns.flattened(b, "the right side"),
                                         checking(linear_method(options.solver, unknowns), demands),
                                         checking(linear_method(transposed, unknowns), demands)));
}

Vars fixed_point(const Map& step, const Vars& initial, const Options& options, Location where) {
  const Site site("fixed_point", where, initial);
  const Problem problem(step, initial, options);
  const auto attempt = [&] {
    if (!options.solver) return by_repeating(problem.f, problem.initial, problem.demands.goal);
    const Var x = problem.by_users_solver();
    return Attempt{x, largest_of(problem.f(x) - x), scale_of(x, problem.initial), problem.demands.accepted};
  };
  const Method method = options.solver || options.linear_solver ? checking(problem.linear, problem.linear_demands, true)
                                                                : repeating(problem.linear_demands);
  return problem.unknowns.unflattened(as_solution(judged(attempt(), problem.demands), problem.f, method));
}

Vars find_root(const Map& residual, const Vars& initial, const Options& options, Location where) {
  const Site site("find_root", where, initial);
  const Problem problem(residual, initial, options);
  const Root root =
      options.solver ? Root{problem.by_users_solver()}
                     : by_newton(problem.f, problem.initial, problem.demands, problem.linear, options.max_linear_steps);
  const Var x = judged(attempt_at_root(problem.f, root, problem.initial, problem.demands), problem.demands);
  return problem.unknowns.unflattened(as_solution(x, problem.f, checking(problem.linear, problem.linear_demands)));
}

}  // namespace tenon::solvers
