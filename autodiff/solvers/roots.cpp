// Newton's method, and the test of a root.
//
// Each equation has its own units, and a norm of the residual would see only the largest. So each is divided by how
// much it changes when every unknown moves by its own size.
#include <tenon/autodiff.hpp>

#include <cmath>

#include "autodiff/solvers/methods.hpp"

namespace tenon::solvers {
namespace {

// Each unknown's own size. One that tends to zero takes a small share of the others'.
Var sizes_of(const Var& x, const Var& initial, DType precision) {
  return abs(x) + std::sqrt(epsilon_of(precision)) * scale_of(x, initial);
}

// The greatest |a| / b, where 0 / 0 is 0.
Var largest_ratio(const Var& a, const Var& b) { return largest_of(where(a == 0, 0, a / b)); }

struct Search {
  Var x;     // The old one if no length of step will do.
  Var left;  // The share of the misfit that remains there.
};

// Halves the step until the misfit falls, or the share of the step is down to `least_share`.
Search line_search(const VectorMap& misfit, const Var& x, const Var& before, const Var& step, const Var& least_share) {
  constexpr int most_halvings = 60;
  constexpr double least_fall = 1e-4;  // As a share of the fall that Newton's model promises.
  enum : std::uint8_t { share, left };
  const auto has_fallen = [](const Vars& state) { return state[left] < 1 - least_fall * state[share]; };
  const auto goes_on = [&](const Vars& state) { return (!has_fallen(state)) & (state[share] > least_share); };
  const auto try_half = [&](const Vars& state) {
    const Var half = state[share] / 2;
    return Vars{half, misfit(x + half * step) / before};
  };
  const Type number{x.dtype(), {}};
  const Vars found = repeat_while(goes_on, try_half, {full(2.0, number), full(1.0, number)}, most_halvings);
  return {where(has_fallen(found), x + found[share] * step, x), where(has_fallen(found), found[left], 1)};
}

}  // namespace

Root by_newton(const VectorMap& residual, const Var& initial, const Demands& demands, const LinearMethod& solve,
               std::int64_t max_linear_steps) {
  const double tolerance = demands.goal.tolerance;
  // Each step squares the error, so it needs only half of the digits.
  const Goal for_step{std::min(std::sqrt(tolerance), 1e-2), max_linear_steps};
  // The units change from step to step, so where there is no root the steps could wander for ever. One is idle if the
  // residual's plain length is no new low.
  constexpr int most_idle_in_a_row = 200;
  enum : std::uint8_t { solution, error, lowest, idle_steps, goes_on };
  const auto advance = [&](const Vars& state) {
    const Var &x = state[solution], value = residual(x), size = largest_of(value);
    const Traced jacobian = Traced::of([&](const Var& v) { return rop(value, x, v, Disconnected::zero); }, type_of(x));
    const Var step = -size * solve(jacobian, value / size, for_step), unsolved = value + jacobian(step);
    const auto is_solved_in = [&](const Var& units) { return 2 * l2_norm(unsolved / units) < l2_norm(value / units); };

    // An iterative solver may neglect the small equations. Its step then goes downhill only in the plain norm.
    const Var sizes = sizes_of(x, initial, demands.precision), own_units = reach_of(jacobian, sizes + abs(step));
    const Var units = where(is_solved_in(own_units), own_units, size), is_solved = is_solved_in(units);
    const Var negligible_share = tolerance / largest_ratio(step, sizes);
    const Search found = line_search([&](const Var& at) { return l2_norm(residual(at) / units); }, x,
                                     l2_norm(value / units), step, minimum(negligible_share, 1));
    const Var length = size * l2_norm(value / size), idle = where(length < state[lowest], 0, state[idle_steps] + 1);
    const Var has_arrived = is_solved & (negligible_share >= 1);
    return Vars{found.x, where(is_solved, found.left * step, infinity), minimum(length, state[lowest]), idle,
                any_true(found.x != x) & (idle < most_idle_in_a_row) & !has_arrived};
  };
  const Vars start{initial, full(infinity, type_of(initial)), full(infinity, {initial.dtype(), {}}), zeros({}, i64),
                   all_true(isfinite(initial))};
  const Vars last =
      repeat_while([](const Vars& state) { return state[goes_on]; }, advance, start, demands.goal.max_steps);
  return {last[solution], last[error]};
}

Attempt attempt_at_root(const VectorMap& residual, const Root& root, const Var& initial, const Demands& demands) {
  const Var &x = root.x, value = residual(x);
  // A start of zero says nothing of the scale, and a root near it may be a small correction to something larger.
  constexpr double least_correction = 1e-2;
  const Var start = where(any_true(initial != 0), largest_of(initial), largest_of(x) / least_correction);
  const Var sizes = sizes_of(x, initial, demands.precision) + minimum(start, 1);

  // By differences, since there may be no forward rule; and both ways, since x may lie at the edge of the domain.
  const double epsilon = epsilon_of(demands.precision), nudge = std::cbrt(epsilon);
  const auto change = [&](const Var& move) {
    const Var up = abs(residual(x + nudge * move) - value), down = abs(residual(x - nudge * move) - value);
    return where(isfinite(up), up, where(isfinite(down), down, 0)) / nudge;
  };
  Var misfit = largest_ratio(value, reach_of(change, sizes));
  // Where the equations are ill conditioned, a small residual is not enough, unless rounding allows no better.
  if (is_set(root.error))
    misfit = where(misfit <= rounding_units * epsilon, misfit, maximum(misfit, largest_ratio(root.error, sizes)));
  // Only values that are not finite count as divergence.
  return {x, where(isfinite(misfit), misfit, 1 + demands.accepted), 1 + 0 * (largest_of(x) + largest_of(value)),
          demands.accepted};
}

}  // namespace tenon::solvers
