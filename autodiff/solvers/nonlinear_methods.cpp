// The built-in solvers of fixed points and roots.
#include <tenon/autodiff.hpp>
#include <tenon/control.hpp>

#include <cmath>

#include "autodiff/solvers/methods.hpp"

namespace tenon::solvers {
namespace {

// Halves the step until the residual falls. Gives the new x, which is the old one if no length of step will do.
Var line_search(const VectorMap& residual, const Var& x, const Var& size, const Var& step) {
  constexpr int most_halvings = 40;
  constexpr double least_fall = 1e-4;  // As a share of the fall that Newton's model promises.
  enum : std::uint8_t { share, has_fallen };
  const auto try_half = [&](const Vars& state) {
    const Var half = state[share] / 2;
    return Vars{half, l2_norm(residual(x + half * step)) < (1 - least_fall * half) * size};
  };
  const Vars found = while_loop([](const Vars& state) { return !state[has_fallen]; }, try_half,
                                {full(2.0, {x.dtype(), {}}), zeros({}, boolean)}, most_halvings);
  return where(found[has_fallen], x + found[share] * step, x);
}

}  // namespace

Var scale_of(const Var& x, const Var& initial) { return largest_of(x) + minimum(largest_of(initial), 1); }

Attempt by_repeating(const VectorMap& step, const Var& initial, const Goal& goal) {
  enum : std::uint8_t { solution, change, scale };
  const auto advance = [&](const Vars& state) {
    const Var next = step(state[solution]);
    return Vars{next, largest_of(next - state[solution]), scale_of(next, initial)};
  };
  const auto is_moving = [&](const Vars& state) { return state[change] > goal.tolerance * state[scale]; };
  const Vars last =
      while_loop(is_moving, advance, {initial, ones({}, initial.dtype()), zeros({}, initial.dtype())}, goal.max_steps);
  return {last[solution], last[change], last[scale], goal.tolerance};
}

Var by_newton(const VectorMap& residual, const Var& initial, const Goal& goal, const LinearMethod& solve,
              std::int64_t max_linear_steps) {
  // Each step squares the error, so it needs only half of the digits.
  const Goal for_step{std::min(std::sqrt(goal.tolerance), 1e-2), max_linear_steps};
  enum : std::uint8_t { solution, goes_on };
  const auto advance = [&](const Vars& state) {
    const Var &x = state[solution], value = residual(x), size = l2_norm(value);
    const Traced jacobian = Traced::of([&](const Var& v) { return rop(value, x, v, Disconnected::zero); }, type_of(x));
    const Var step = -size * solve(jacobian, value / size, for_step);
    const Var next = line_search(residual, x, size, step);
    return Vars{next, any_true(next != x) & (largest_of(step) > goal.tolerance * scale_of(next, initial))};
  };
  return while_loop([](const Vars& state) { return state[goes_on]; }, advance, {initial, all_true(isfinite(initial))},
                    goal.max_steps)[solution];
}

}  // namespace tenon::solvers
