// The built-in solvers of fixed points and roots.
#include <tenon/autodiff.hpp>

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
  const Vars found = repeat_while([](const Vars& state) { return !state[has_fallen]; }, try_half,
                                  {full(2.0, {x.dtype(), {}}), zeros({}, boolean)}, most_halvings);
  return where(found[has_fallen], x + found[share] * step, x);
}

}  // namespace

Var scale_of(const Var& x, const Var& initial) { return largest_of(x) + minimum(largest_of(initial), 1); }

// Measuring the change can cost as much as a step. So it is measured only after as many steps as its rate of decay says
// are left; or as many as have been taken, if that is fewer, since the decay may speed up.
Attempt by_repeating(const VectorMap& step, const Var& initial, const Goal& goal) {
  enum : std::uint8_t { solution, change, scale, taken, stride };
  const auto advance = [&](const Vars& state) {
    const auto unmeasured = [&](const Vars& run) { return Vars{step(run[0]), run[1] - 1}; };
    const Var x = repeat_while([](const Vars& run) { return run[1] > 1; }, unmeasured, {state[solution], state[stride]},
                               goal.max_steps)[0];
    const Var next = step(x), size = scale_of(next, initial), moved = largest_of(next - x);
    const Var decay = log(state[change] / moved) / state[stride], count = state[taken] + state[stride];
    const Var left = where(decay > 0, cast(ceil(log(moved / (goal.tolerance * size)) / decay), i64), count);
    return Vars{next, moved, size, count, minimum(clip(left, 1, count), goal.max_steps - count)};
  };
  const auto is_moving = [&](const Vars& state) {
    return (state[change] > goal.tolerance * state[scale]) & (state[stride] > 0);
  };
  const Type number{initial.dtype(), {}};
  const Vars start{initial, full(1.0, number), zeros_of(number), zeros({}, i64), ones({}, i64)};
  const Vars last = repeat_while(is_moving, advance, start, goal.max_steps);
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
  return repeat_while([](const Vars& state) { return state[goes_on]; }, advance, {initial, all_true(isfinite(initial))},
                      goal.max_steps)[solution];
}

}  // namespace tenon::solvers
