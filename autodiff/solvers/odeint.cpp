// Dormand and Prince's Runge-Kutta method, with steps that adapt to its estimate of its error.
//
// Each interval between two of the user's times is a loop of its own, whose last step ends on the time. A step is a
// share of the interval. Derivatives go through the steps with those shares held, so they reach the times too.
//
// Steps that suit the solution may be far too long for its derivatives: at an equilibrium any step is exact. So a
// derivative chooses its steps for a probe as well, which is the solution's tangent in an arbitrary direction of the
// initial values and the parameters.
//
// Where the slope has a kink, as relu does, the probe's slope jumps, and finding a jump takes dozens of rejected steps.
// So once the probe has caused too many, it is held only to the square root of the tolerance. That is about the length
// of the solution's own step across a kink.
#include <tenon/autodiff.hpp>
#include <tenon/control.hpp>

#include <array>
#include <cmath>

#include "autodiff/solvers/verdict.hpp"
#include "ops/custom_rules.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/tracing.hpp"

namespace tenon::solvers {
namespace {

// The last stage is at the result, so its slope is the next step's first.
constexpr std::size_t stages = 7;
using Weights = std::array<double, stages>;
constexpr Weights stage_times{0, 1. / 5, 3. / 10, 4. / 5, 8. / 9, 1, 1};
constexpr std::array<Weights, stages> stage_weights{{
    {},
    {1. / 5},
    {3. / 40, 9. / 40},
    {44. / 45, -56. / 15, 32. / 9},
    {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
    {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
    {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84},
}};
// The result less that of the embedded method of order 4.
constexpr Weights error_weights{71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40};

// The first path is the solution. The second, if there is one, is the probe.
using Slopes = std::function<Vars(const Var& t, const Vars& paths)>;

Var weighted_sum(const Weights& weights, const std::vector<Vars>& slopes, std::size_t path) {
  Var total;
  for (std::size_t stage = 0; stage < slopes.size(); ++stage)
    if (weights[stage] != 0) total = sum_of(total, weights[stage] * slopes[stage][path]);
  return total;
}

struct Trial {
  Vars paths, slopes;
  Var error, probes_error;  // In f64, as multiples of what is allowed.
};

// What a loop carries.
struct Progress {
  explicit Progress(const Vars& carry)
      : reached(carry[0]),
        step(carry[1]),
        vetoes(carry[2]),
        paths(part_of(carry, first_path, (carry.size() - first_path) / 2)),
        slopes(part_of(carry, first_path + paths.size())) {}

  static constexpr std::size_t first_path = 3;
  Var reached, step;  // As shares of the interval, in f64.
  Var vetoes;         // How many steps only the probe has rejected.
  Vars paths, slopes;
};

class Integrator {
 public:
  Integrator(Slopes slopes, const OdeOptions& options, DType precision)
      : slopes_(std::move(slopes)),
        options_(options),
        relative_(options.relative_tolerance.value_or(precision == f32 ? 1e-5 : 1e-9)),
        absolute_(options.absolute_tolerance.value_or(relative_ / 10)) {
    if (!(relative_ >= 0 && absolute_ >= 0 && relative_ + absolute_ > 0))
      fail<Error>("the tolerances cannot be negative, NaN or both 0, but are {} and {}", relative_, absolute_);
  }

  // The solution at each time, in rows.
  Var solve(const Vars& initial, const Var& times) const {
    const auto interval = [&](const Vars& carry, const Vars& ends) {
      // Reverse mode then keeps the steps of one interval at a time.
      const Vars next =
          recompute(at_this_site([&](const Vars& state) { return across(ends[0], ends[1], state); }), carry);
      return Step{next, {next[2]}};
    };
    const Vars start = joined(joined(Vars{zeros({}, i64), zeros({}, f64)}, initial), slopes_(times[0], initial));
    const Var later = scan(at_this_site(interval), start, {times[Slice{{}, -1}], times[Slice{1}]}).outputs[0];
    return matched_to(concatenate({expand_dims(initial[0], 0), later}), {times.dim(0), initial[0].dim(0)});
  }

 private:
  static constexpr double first_share = 1e-3, least_share = 1e-15;
  static constexpr double safety = 0.9, most_shrinking = 0.2, most_growth = 10;
  static constexpr int steps_per_veto = 10;  // In `max_steps`, for each step that the probe may reject.

  Trial try_step(const Var& t, const Var& h, const Progress& from) const {
    const Var length = as_dtype(h, from.paths[0].dtype());
    std::vector<Vars> slopes{from.slopes};
    Vars paths = from.paths;
    for (std::size_t stage = 1; stage < stages; ++stage) {
      for (std::size_t i = 0; i < paths.size(); ++i)
        paths[i] = from.paths[i] + length * weighted_sum(stage_weights[stage], slopes, i);
      slopes.push_back(slopes_(t + stage_times[stage] * h, paths));
    }
    const auto error_of = [&](std::size_t i) {
      const Var allowed = absolute_ + relative_ * maximum(abs(from.paths[i]), abs(paths[i]));
      const Var error = length * weighted_sum(error_weights, slopes, i);
      return as_dtype(stop_gradient(largest_of(where(error == 0, 0, error / allowed))), f64);
    };
    // Overflow would make any error look small.
    const Var error = where(all_true(isfinite(paths[0])), error_of(0), infinity);
    const Var of_probe = paths.size() > 1 ? error_of(1) : zeros({}, f64);
    return {paths, slopes.back(), where(isnan(error), infinity, error), where(isfinite(of_probe), of_probe, 0)};
  }

  // The state is the fault so far, the length of the next step or 0 if that is unknown, the paths and their slopes.
  Vars across(const Var& from, const Var& to, const Vars& state) const {
    const Var start = as_dtype(from, f64), span = as_dtype(to, f64) - start, width = abs(stop_gradient(span));
    const auto advance = [&](const Vars& carry) {
      const Progress now(carry);
      const Var is_last = now.step >= 1 - now.reached, share = where(is_last, 1 - now.reached, now.step);
      const Trial trial = try_step(start + now.reached * span, share * span, now);
      const Var is_relaxed = now.vetoes > options_.max_steps / steps_per_veto;
      const double relaxation = std::sqrt(relative_ > 0 ? relative_ : absolute_);
      const Var error = maximum(trial.error, where(is_relaxed, relaxation * trial.probes_error, trial.probes_error));
      const Var is_good = error <= 1;
      const Var suggested = share * clip(safety * pow(error, -0.2), most_shrinking, most_growth);
      // A step that was cut short says little about how long the next may be.
      Vars next{where(is_good, where(is_last, 1, now.reached + share), now.reached),
                where(is_good & is_last, maximum(suggested, now.step), suggested),
                now.vetoes + ((trial.error <= 1) & !is_good)};
      const Vars tried = joined(trial.paths, trial.slopes);
      for (std::size_t i = 0; i < tried.size(); ++i)
        next.push_back(where(is_good, tried[i], carry[Progress::first_path + i]));
      return next;
    };
    const auto goes_on = [](const Vars& carry) {
      const Progress now(carry);
      return (now.reached < 1) & (now.step > least_share * now.reached);
    };
    const Var &fault = state[0], &length = state[1];
    // After a fault, nothing more runs.
    const Var step = where(fault != 0, 0, where(width == 0, 1, where(length > 0, length / width, first_share)));
    // Reverse mode then keeps each step's state, and not all that its six slopes computed.
    const auto sparingly = [&](const Vars& carry) { return recompute(at_this_site(advance), carry); };
    const Vars last = repeat_while(
        goes_on, sparingly, joined(Vars{zeros({}, f64), step, zeros({}, i64)}, part_of(state, 2)), options_.max_steps);

    const Progress end(last);
    const Var found =
        fault_if(goes_on(last), SolverFault::too_many_steps, fault_if(end.reached != 1, SolverFault::step_too_small));
    Vars next{where(fault != 0, fault, found), where(width == 0, length, end.step * width)};
    next = joined(next, joined(end.paths, end.slopes));
    next[2] = unless_faulty(next[2], next[0], options_.on_failure, {relative_, options_.max_steps});
    return next;
  }

  Slopes slopes_;
  const OdeOptions& options_;
  double relative_, absolute_;
};

Slopes plain(const Traced& slope) {
  return [slope](const Var& t, const Vars& paths) { return Vars{slope({as_dtype(t, paths[0].dtype()), paths[0]})}; };
}

// An arbitrary direction, of the value's own size or more.
Var direction_for(const Var& value, int seed) {
  return irregular(type_of(value), seed) * where(isfinite(value), maximum(abs(stop_gradient(value)), 1), 0);
}

// The slope of the probe, from the time, the solution and the probe. Nothing if forward mode is missing.
std::optional<Traced> slope_of_probe(const Traced& slope) {
  const Vars arguments = placeholders_for(part_of(slope.body.parameters, 0, 2));
  const Var probe = placeholder(type_of(arguments[1]));
  Vars moving{arguments[1]}, directions{probe};
  for (const Var& parameter : slope.captured) {
    if (!is_float(parameter.dtype())) continue;
    moving.push_back(parameter);
    directions.push_back(direction_for(parameter, static_cast<int>(moving.size())));
  }
  try {
    return Traced(joined(arguments, {probe}), rop(slope(arguments), moving, directions, Disconnected::zero));
  } catch (const MissingRule&) {
    return std::nullopt;
  }
}

Var solved_for_derivatives(const Traced& slope, const Var& initial, const Var& times, const OdeOptions& options,
                           DType precision) {
  const std::optional<Traced> of_probe = slope_of_probe(slope);
  if (!of_probe) return Integrator(plain(slope), options, precision).solve({initial}, times);
  const auto both = [&](const Var& t, const Vars& paths) {
    const Var time = as_dtype(t, initial.dtype());
    return Vars{slope({time, paths[0]}), stop_gradient((*of_probe)({time, paths[0], paths[1]}))};
  };
  return Integrator(both, options, precision).solve({initial, direction_for(initial, 0)}, times);
}

}  // namespace

Vars odeint(const std::function<Vars(const Var&, const Vars&)>& slope, const Vars& initial, Operand times,
            const OdeOptions& options) {
  const Site site("odeint", {{"times", times}});
  if (times->rank() != 1 || times->dim(0) == 0)
    fail<ShapeError>("the times must be a vector that starts with the time of the initial values");
  const Unknowns unknowns(initial);
  const DType precision = unknowns.narrowest_dtype();
  const Var start = unknowns.flattened(initial, "the initial values"), all_times = as_dtype(*times, f64);
  const Traced f = [&] {
    const InControlFlow in_control_flow;
    const Var t = placeholder({start.dtype(), {}}), y = placeholder(type_of(start));
    return Traced({t, y}, unknowns.flattened(call_back(slope, t, unknowns.unflattened(y)), "the slope"));
  }();

  const Var solution = Integrator(plain(f), options, precision).solve({start}, all_times);
  if (!options.accurate_derivatives) return unknowns.unflattened(solution);
  const auto again = [&](const Vars&, const Vars&, const Vars& x) {
    return Vars{solved_for_derivatives(f.capturing(part_of(x, 2)), x[0], x[1], options, precision)};
  };
  return unknowns.unflattened(with_derivative_of(again, {solution}, joined(Vars{start, all_times}, f.captured))[0]);
}

}  // namespace tenon::solvers
