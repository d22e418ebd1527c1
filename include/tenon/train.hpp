// Update rules, which follow PyTorch's formulas and defaults, with clipping and schedules.
#pragma once

#include <tenon/function.hpp>

#pragma GCC visibility push(default)
namespace tenon::train {

// Each rule gives one step on shared variables, and keeps its own state in new ones. `lr` is a number, or a scalar Var
// for a rate that changes. `weight_decay` times a parameter is added to its gradient, except in AdamW.

/// Options of `sgd`.
struct SgdOptions {
  ByName _ = {};
  Operand lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
};
/// Stochastic gradient descent.
Updates sgd(const Vars& parameters, const Vars& gradients, SgdOptions = {}, Location = Location::current());

/// Options of `adam`.
struct AdamOptions {
  ByName _ = {};
  Operand lr = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0;
};
/// Adam, with its corrections for the moments' start at zero.
Updates adam(const Vars& parameters, const Vars& gradients, AdamOptions = {}, Location = Location::current());

/// Options of `adamw`.
struct AdamWOptions {
  ByName _ = {};
  Operand lr = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 1e-2;
};
/// Adam, after shrinking each parameter by `lr * weight_decay` of itself.
Updates adamw(const Vars& parameters, const Vars& gradients, AdamWOptions = {}, Location = Location::current());

/// Options of `rmsprop`.
struct RmspropOptions {
  ByName _ = {};
  Operand lr = 1e-2;
  double alpha = 0.99, epsilon = 1e-8, weight_decay = 0, momentum = 0;
  bool centered = false;  ///< Divides by the gradient's standard deviation, not its root mean square.
};
/// RMSprop, with epsilon outside the square root.
Updates rmsprop(const Vars& parameters, const Vars& gradients, RmspropOptions = {}, Location = Location::current());

/// The lists one after another: the rules for two groups of parameters, or a rule's and a Mode's.
Updates combine(const std::vector<Updates>&);

/// Scales all the gradients alike, so that their joint 2-norm is at most `limit`.
Vars clip_by_norm(const Vars& gradients, double limit, Location = Location::current());
/// Clips each element to [-limit, limit].
Vars clip_by_value(const Vars& gradients, double limit, Location = Location::current());

// ---- Schedules ----
// Each is a factor for the learning rate: an f64 scalar in the graph, so nothing is compiled again as it changes.

/// Where a run has got to.
struct Clock {
  Var step;            ///< An integer scalar: how many steps came before this one.
  std::int64_t steps;  ///< In the whole run.
};

/// Options of `cosine_decay` and `linear_decay`.
struct DecayOptions {
  ByName _ = {};
  std::int64_t warmup = 0;  ///< First rises in a line, to reach 1 on the last of this many steps.
  double end = 0;           ///< The factor once the run is over.
};
/// From 1 to `end`, along half a cosine.
Var cosine_decay(const Clock&, DecayOptions = {}, Location = Location::current());
/// From 1 to `end`, along a line.
Var linear_decay(const Clock&, DecayOptions = {}, Location = Location::current());
/// From 1, multiplied by `factor` after each `period` steps.
Var step_decay(const Clock&, std::int64_t period, double factor, Location = Location::current());

}  // namespace tenon::train
#pragma GCC visibility pop
