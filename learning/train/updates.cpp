// Update rules, clipping and schedules.
#include <tenon/train.hpp>

#include <numbers>

#include "ops/build.hpp"

namespace tenon::train {
namespace {

using Settings = std::initializer_list<std::pair<const char*, double>>;

void require_nonnegative(Settings settings) {
  for (const auto& [name, value] : settings)
    if (!(value >= 0)) fail<Error>("{} cannot be negative, but is {}", name, value);
}

void require_decay_rates(Settings settings) {
  for (const auto& [name, value] : settings)
    if (!(value >= 0 && value < 1)) fail<Error>("{} must be in [0, 1), but is {}", name, value);
}

void require_rate(const Var& rate) {
  if (rate.rank() != 0) fail<ShapeError>("the learning rate must be a scalar, but is {}", str(type_of(rate)));
  require_nonnegative({{"the learning rate", uniform_value(rate).value_or(0)}});
}

// New state for a rule, which starts at zero. `owner` is the parameter that it is kept for, if there is one.
Var new_state(const Type& type, std::string name, const Var& owner) {
  const Var state = shared(Tensor::zeros(extents_of(type.shape), type.dtype), std::move(name));
  variable_of(state).is_weight = true;
  if (is_set(owner)) variable_of(state).seniority.of_owner = variable_of(owner).seniority.own;
  return state;
}

Seniority seniority_of(const Var& parameter) { return variable_of(parameter).seniority; }

// What the names of their state call the parameters. Those without a name go by a position in the list, and they share
// those positions out by seniority, since a list from Function::state() is in the order of a walk.
std::vector<std::string> names_of(const Vars& parameters) {
  std::vector<std::string> names;
  std::vector<std::size_t> positions;
  for (const Var& parameter : parameters) {
    if (parameter.name().empty()) positions.push_back(names.size());
    names.push_back(parameter.name());
  }
  std::vector<std::size_t> oldest_first = positions;
  std::ranges::stable_sort(oldest_first, {}, [&](std::size_t i) { return seniority_of(parameters[i]); });
  for (std::size_t i = 0; i < positions.size(); ++i) names[oldest_first[i]] = std::to_string(positions[i]);
  return names;
}

// One parameter, as a rule sees it.
struct Slot {
  Var parameter, gradient;
  std::string name, name_in_version_1;
  Updates& updates;

  Var like_parameter(const Operand& scalar) const { return cast(scalar, parameter.dtype()); }

  // The next value of a new state variable, which starts at zero and becomes `kept` of itself plus `added`.
  Var running(std::string_view role, double kept, const Var& added) const {
    const Var state = new_state(type_of(parameter), fmt::format("{}.{}", name, role), parameter);
    variable_of(state).label_in_version_1 = fmt::format("{}.{}", name_in_version_1, role);
    updates.push_back({state, kept * state + added});
    return updates.back().value;
  }
  Var average(std::string_view role, double kept, const Var& sample) const {
    return running(role, kept, (1 - kept) * sample);
  }
};

// `next` gives a parameter's new value.
Updates for_each_parameter(std::string_view rule, const Vars& parameters, const Vars& gradients, double weight_decay,
                           const std::function<Var(const Slot&)>& next) {
  if (parameters.size() != gradients.size())
    fail<GraphError>("there are {} parameters but {} gradients", parameters.size(), gradients.size());
  require_nonnegative({{"weight_decay", weight_decay}});
  const std::vector<std::string> names = names_of(parameters);
  Updates updates;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Var &parameter = parameters[i], &gradient = gradients[i];
    const DType dtype = parameter.dtype();
    Variable& variable = variable_of(parameter);
    if (!is_float(dtype)) fail<TypeError>("{} is {}, not a float", describe(parameter), name_of(dtype));
    require_type(gradient, type_of(parameter), "the gradient of " + describe(parameter));
    variable.is_weight = true;

    const std::string name = fmt::format("{}.{}", rule, names[i]);
    const std::string name_in_version_1 = parameter.name().empty() ? fmt::format("{}.{}", rule, i) : name;
    const Var decayed = weight_decay > 0 ? gradient + weight_decay * parameter : gradient;
    Updates state;
    updates.push_back({parameter, next({parameter, decayed, name, name_in_version_1, state})});
    updates.insert(updates.end(), state.begin(), state.end());
  }
  return updates;
}

Updates adam_steps(const std::string& rule, const Vars& parameters, const Vars& gradients, const AdamOptions& options,
                   double shrinkage) {
  require_rate(*options.lr);
  require_decay_rates({{"beta1", options.beta1}, {"beta2", options.beta2}});
  require_nonnegative({{"epsilon", options.epsilon}, {"weight_decay", shrinkage}});
  const Var oldest = parameters.empty() ? Var() : std::ranges::min(parameters, {}, seniority_of);
  const Var count = new_state({i64, {}}, rule + ".step", oldest), next_count = count + 1;
  // The corrections for the moments' start at zero are scalars, so they are worked in f64.
  const Var step = cast(next_count, f64);
  const Var rate = options.lr / (1 - pow(options.beta1, step)), unbias = 1 / (1 - pow(options.beta2, step));
  const auto next = [&](const Slot& slot) {
    const Var first = slot.average("exp_avg", options.beta1, slot.gradient);
    const Var second = slot.average("exp_avg_sq", options.beta2, square(slot.gradient));
    const Var spread = sqrt(second * slot.like_parameter(unbias)) + options.epsilon;
    const Var start = shrinkage > 0 ? slot.parameter * slot.like_parameter(1 - options.lr * shrinkage) : slot.parameter;
    return start - slot.like_parameter(rate) * first / spread;
  };
  return joined(Updates{{count, next_count}},
                for_each_parameter(rule, parameters, gradients, options.weight_decay, next));
}

Var step_of(const Clock& clock) {
  if (clock.step.rank() != 0 || !is_integer(clock.step.dtype()))
    fail<TypeError>("a clock's step must be an integer scalar, but is {}", str(type_of(clock.step)));
  return cast(clock.step, i64);
}

// `fall` takes [0, 1] to [1, 0].
Var decay(const Clock& clock, const DecayOptions& options, Var (*fall)(const Var& progress)) {
  const auto warmup = static_cast<double>(options.warmup), steps = static_cast<double>(clock.steps);
  require_nonnegative({{"the number of steps", steps}, {"warmup", warmup}, {"end", options.end}});
  const Var step = cast(step_of(clock), f64);
  const Var progress = minimum((step - warmup) / std::max(steps - warmup, 1.0), 1);
  const Var factor = options.end + (1 - options.end) * fall(progress);
  return options.warmup > 0 ? where(step < warmup, (step + 1) / warmup, factor) : factor;
}

}  // namespace

Updates sgd(const Vars& parameters, const Vars& gradients, SgdOptions options, Location where) {
  const Site site("sgd", where);
  require_rate(*options.lr);
  require_nonnegative({{"momentum", options.momentum}});
  if (options.nesterov && options.momentum == 0) fail<Error>("nesterov needs a momentum");
  return for_each_parameter("sgd", parameters, gradients, options.weight_decay, [&](const Slot& slot) {
    Var direction = slot.gradient;
    if (options.momentum > 0) direction = slot.running("momentum_buffer", options.momentum, direction);
    if (options.nesterov) direction = slot.gradient + options.momentum * direction;
    return slot.parameter - slot.like_parameter(options.lr) * direction;
  });
}

Updates adam(const Vars& parameters, const Vars& gradients, AdamOptions options, Location where) {
  const Site site("adam", where);
  return adam_steps("adam", parameters, gradients, options, 0);
}

Updates adamw(const Vars& parameters, const Vars& gradients, AdamWOptions options, Location where) {
  const Site site("adamw", where);
  const AdamOptions plain{.lr = options.lr, .beta1 = options.beta1, .beta2 = options.beta2, .epsilon = options.epsilon};
  return adam_steps("adamw", parameters, gradients, plain, options.weight_decay);
}

Updates rmsprop(const Vars& parameters, const Vars& gradients, RmspropOptions options, Location where) {
  const Site site("rmsprop", where);
  require_rate(*options.lr);
  require_decay_rates({{"alpha", options.alpha}});
  require_nonnegative({{"epsilon", options.epsilon}, {"momentum", options.momentum}});
  return for_each_parameter("rmsprop", parameters, gradients, options.weight_decay, [&](const Slot& slot) {
    Var power = slot.average("square_avg", options.alpha, square(slot.gradient));
    // Under a steady gradient, rounding can take the difference below zero.
    if (options.centered) power = relu(power - square(slot.average("grad_avg", options.alpha, slot.gradient)));
    Var direction = slot.gradient / (sqrt(power) + options.epsilon);
    if (options.momentum > 0) direction = slot.running("momentum_buffer", options.momentum, direction);
    return slot.parameter - slot.like_parameter(options.lr) * direction;
  });
}

Updates combine(const std::vector<Updates>& lists) {
  Updates all;
  for (const Updates& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Vars clip_by_norm(const Vars& gradients, double limit, Location where) {
  const Site site("clip_by_norm", where);
  require_nonnegative({{"the limit", limit}});
  // The squares of the very gradients that need clipping could overflow. Those of an f32 fit in an f64.
  Var squares;
  Vars norms;
  for (const Var& gradient : gradients) {
    if (gradient.dtype() == f64) norms.push_back(l2_norm(gradient));
    if (gradient.dtype() != f64) squares = sum_of(squares, sum(square(as_dtype(gradient, f64))));
  }
  const Var of_floats = sqrt(or_zeros(squares, {f64, {}}));
  const Var norm = norms.empty() ? of_floats : l2_norm(stack(joined(norms, {of_floats})));
  const Var scale = minimum(limit / (norm + 1e-6), 1);
  Vars clipped;
  for (const Var& gradient : gradients) clipped.push_back(gradient * cast(scale, as_float(gradient).dtype()));
  return clipped;
}

Vars clip_by_value(const Vars& gradients, double limit, Location where) {
  const Site site("clip_by_value", where);
  require_nonnegative({{"the limit", limit}});
  Vars clipped;
  for (const Var& gradient : gradients) clipped.push_back(clip(gradient, -limit, limit));
  return clipped;
}

Var cosine_decay(const Clock& clock, DecayOptions options, Location where) {
  const Site site("cosine_decay", where);
  return decay(clock, options, [](const Var& progress) { return (1 + cos(std::numbers::pi * progress)) / 2; });
}

Var linear_decay(const Clock& clock, DecayOptions options, Location where) {
  const Site site("linear_decay", where);
  return decay(clock, options, [](const Var& progress) { return 1 - progress; });
}

Var step_decay(const Clock& clock, std::int64_t period, double factor, Location where) {
  const Site site("step_decay", where);
  if (period < 1) fail<Error>("the period must be at least 1, but is {}", period);
  require_nonnegative({{"the factor", factor}});
  return pow(factor, cast(floor_divide(step_of(clock), period), f64));
}

}  // namespace tenon::train
