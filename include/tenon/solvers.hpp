// Equations that are solved inside a graph. Their solutions have every derivative.
#pragma once

#include <tenon/var.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon::solvers {

/// Takes a list of floats, and gives a list of the same types. It is traced once, and may capture any outer Var.
using Map = std::function<Vars(const Vars& x)>;

/// What a solver is asked for.
struct Goal {
  double tolerance;  ///< Of the relative residual.
  std::int64_t max_steps;
};
/// Any way to find the solution: it needs no derivative, and its answer is checked. `given` is the initial guess, or
/// the right side of a linear system.
using Solver = std::function<Vars(const Map& f, const Vars& given, const Goal& goal)>;

/// What becomes of a solution that misses its tolerance.
enum class OnFailure {
  error,   ///< The call throws a NumericError.
  nan,     ///< It is all NaN. Under vmap, the other lanes keep their solutions.
  ignore,  ///< The solver's last value stands.
};

/// Options of `fixed_point` and `find_root`.
struct Options {
  ByName _ = {};
  std::optional<double> tolerance = {};  ///< By default 2e-12 in f64 and 6e-6 in f32.
  std::int64_t max_steps = 10'000;
  OnFailure on_failure = OnFailure::error;
  Solver solver = {};
  Solver linear_solver = {};  ///< For the derivatives, and for Newton's steps.
  std::int64_t max_linear_steps = 10'000;
};

/// The x with step(x) = x. The default solver repeats the step.
Vars fixed_point(const Map& step, const Vars& initial, const Options& = {}, Location = Location::current());
/// An x with residual(x) = 0. The default solver is Newton's method, with a line search.
Vars find_root(const Map& residual, const Vars& initial, const Options& = {}, Location = Location::current());

/// Options of `linear_solve`.
struct LinearOptions {
  ByName _ = {};
  std::optional<double> tolerance = {};  ///< As in `Options`.
  std::int64_t max_steps = 10'000;
  OnFailure on_failure = OnFailure::error;
  Solver solver = {};             ///< By default `direct` for up to 128 unknowns, and otherwise `minimal_residual`.
  Solver transposed_solver = {};  ///< For reverse mode, if `solver` cannot work from the map that it is given.
};
/// The x with apply(x) = b, where `apply` is linear.
Vars linear_solve(const Map& apply, const Vars& b, const LinearOptions& = {}, Location = Location::current());

// ---- Solvers of linear systems ----

/// Forms the matrix, and factorises it.
Vars direct(const Map& apply, const Vars& b, const Goal&);
/// For a symmetric map that is positive definite.
Vars conjugate_gradients(const Map& apply, const Vars& b, const Goal&);
/// For any map. Its first 32 steps are those of GMRES; it then forgets its oldest direction at each step.
Vars minimal_residual(const Map& apply, const Vars& b, const Goal&);

// ---- Differential equations ----

/// Options of `odeint`. Each step's error is held to `absolute_tolerance + relative_tolerance * |y|`.
struct OdeOptions {
  ByName _ = {};
  std::optional<double> relative_tolerance = {};  ///< By default 1e-9 in f64 and 1e-5 in f32.
  std::optional<double> absolute_tolerance = {};  ///< By default a tenth of that.
  std::int64_t max_steps = 10'000;                ///< Between one of the times and the next.
  OnFailure on_failure = OnFailure::error;
  /// Whether the steps of a derivative are chosen for its own error too. Without that they are quicker, but too long
  /// wherever the solution is calmer than its neighbours, as at an equilibrium.
  bool accurate_derivatives = true;
};
/// The solution of dy/dt = slope(t, y) at each of the times, stacked. `initial` is y at the first of them, and they may
/// run either way. It uses the adaptive Runge-Kutta method of Dormand and Prince, of order 5.
Vars odeint(const std::function<Vars(const Var& t, const Vars& y)>& slope, const Vars& initial, Operand times,
            const OdeOptions& = {});

}  // namespace tenon::solvers
#pragma GCC visibility pop
