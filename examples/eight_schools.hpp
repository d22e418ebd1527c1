// The eight-schools model, and Hamiltonian Monte Carlo to sample it.
//
// Eight schools each measured the effect of coaching on test scores (Rubin, 1981). The model draws their true effects
// from one population:
//
//     mu ~ normal(0, 5)     tau ~ half-Cauchy(5)     theta = mu + tau * z,  z ~ normal(0, 1)     y ~ normal(theta,
//     sigma)
//
// Sampling z in place of theta avoids the funnel in which theta narrows as tau shrinks.
#pragma once

#include <tenon/tenon.hpp>

namespace eight_schools {

using namespace tenon;

inline Var measured_effects() { return constant(Tensor::from<double>({28, 8, -3, 7, -1, 1, 18, 12}, {8})); }
inline Var standard_errors() { return constant(Tensor::from<double>({15, 10, 16, 11, 9, 11, 10, 18}, {8})); }

// A position holds mu, log(tau) and z. This gives mu, tau and theta.
inline Var parameters_at(const Var& position) {
  const Var mu = position[0], tau = exp(position[1]);
  return concatenate({stack({mu, tau}), mu + tau * position[Slice{2}]});
}

inline Var log_posterior(const Var& position) {
  using namespace distributions;
  const Var parameters = parameters_at(position);
  // Adding log(tau) accounts for the change of variable.
  const Var prior = normal_logpdf(parameters[0], 0, 5) + half_cauchy_logpdf(parameters[1], 5) + position[1] +
                    sum(normal_logpdf(position[Slice{2}], 0, 1));
  return prior + sum(normal_logpdf(measured_effects(), parameters[Slice{2}], standard_errors()));
}

// One transition: the next position, and whether it is a new one.
inline Vars transition(Rng& rng, const Var& start) {
  const auto force = [](const Var& position) { return grad(log_posterior(position), position); };
  const auto energy = [](const Vars& state) { return sum(square(state[1])) / 2 - log_posterior(state[0]); };
  // A random step size cannot resonate, and is sometimes small enough for the narrowest parts of the posterior.
  const Var step = 0.4 * rng.uniform({}, f64);
  const auto leapfrog = [&](const Vars& state, const Vars&) -> Step {
    const Var halfway = state[0] + step / 2 * state[1], momentum = state[1] + step * force(halfway);
    return {{halfway + step / 2 * momentum, momentum}};
  };
  const Vars before{start, rng.normal(start.shape(), f64)}, after = scan(leapfrog, before, {}, {.length = 20}).carry;
  // A path that diverges has an energy of infinity or NaN, and fails this test.
  const Var accepts = rng.uniform({}, f64) < exp(energy(before) - energy(after));
  return {where(accepts, after[0], start), accepts};
}

struct Samples {
  Var parameters;  // [chains, draws, 10]
  Var accepted;    // [chains, draws]
};

// Each chain first makes a quarter as many transitions again, to forget where it started.
inline Samples sample(Rng& rng, int chains, int draws) {
  const int warm_up = draws / 4;
  const auto advance = [&](const Vars& position, const Vars&) -> Step {
    const Vars next = transition(rng, position[0]);
    return {{next[0]}, {parameters_at(next[0]), next[1]}};
  };
  const auto chain = [&](const Vars& start) { return scan(advance, start, {}, {.length = warm_up + draws}).outputs; };
  const Vars all = vmap(chain, {rng.normal({chains, 10}, f64)});
  return {all[0][{Slice{}, Slice{warm_up}}], all[1][{Slice{}, Slice{warm_up}}]};
}

}  // namespace eight_schools
