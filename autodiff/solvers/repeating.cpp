// The built-in solver of fixed points.
#include "autodiff/solvers/methods.hpp"

namespace tenon::solvers {

Var scale_of(const Var& x, const Var& initial) { return largest_of(x) + minimum(largest_of(initial), 1); }

// Measuring the change can cost as much as a step. So it is measured only after as many steps as its rate of decay says
// are left; or three times as many as have been taken, if that is fewer, since the decay may speed up.
Attempt by_repeating(const VectorMap& step, const Var& initial, const Goal& goal) {
  enum : std::uint8_t { solution, change, scale, taken, stride };
  const auto advance = [&](const Vars& state) {
    const auto unmeasured = [&](const Vars& run) { return Vars{step(run[0]), run[1] - 1}; };
    const Var x = repeat_while([](const Vars& run) { return run[1] > 1; }, unmeasured, {state[solution], state[stride]},
                               goal.max_steps)[0];
    const Var next = step(x), size = scale_of(next, initial), moved = largest_of(next - x);
    const Var decay = log(state[change] / moved) / state[stride], count = state[taken] + state[stride];
    const Var left = where(decay > 0, cast(ceil(log(moved / (goal.tolerance * size)) / decay), i64), count);
    return Vars{next, moved, size, count, minimum(clip(left, 1, 3 * count), goal.max_steps - count)};
  };
  const auto is_moving = [&](const Vars& state) {
    return (state[change] > goal.tolerance * state[scale]) & (state[stride] > 0);
  };
  const Type number{initial.dtype(), {}};
  const Vars start{initial, full(1.0, number), zeros_of(number), zeros({}, i64), ones({}, i64)};
  const Vars last = repeat_while(is_moving, advance, start, goal.max_steps);
  return {last[solution], last[change], last[scale], goal.tolerance};
}

}  // namespace tenon::solvers
