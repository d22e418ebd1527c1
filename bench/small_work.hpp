// Work on small values, as simulators, samplers and bundle adjustment have. small_work.py is the same in JAX,
// but for the rollout, which is in models.py.
#pragma once

#include <tenon/tenon.hpp>

namespace small_work {

using namespace tenon;

// The gradient of a cart-pole's cost, by the force at each step.
inline Vars rollout(const Vars& in) {
  const auto step = [](const Vars& c, const Vars& force) -> Step {
    const Var sine = sin(c[2]), cosine = cos(c[2]), push = (force[0] + 0.05 * square(c[3]) * sine) / 1.1;
    const Var spin = (-9.8 * sine - cosine * push) / (0.667 - 0.045 * square(cosine)) - c[3];
    const Var pull = push - 0.045 * spin * cosine - c[1];
    return {{c[0] + 0.01 * c[1], c[1] + 0.01 * pull, c[2] + 0.01 * c[3], c[3] + 0.01 * spin},
            {square(c[0]) + square(c[2])}};
  };
  const Var rest = zeros({}, f64);
  return {grad(sum(scan(step, {rest, rest, rest + 0.5, rest}, {in[0]}).outputs[0]), in[0])};
}

// Gradient descent on a 2-vector, until the slope is small.
inline Var descended(const std::function<Var(const Var&)>& slope_at, const Var& start, double rate) {
  const auto is_steep = [](const Vars& state) { return sum(square(state[1])) > 1e-12; };
  const auto step = [&](const Vars& state) {
    const Var next = state[0] - rate * state[1];
    return Vars{next, slope_at(next)};
  };
  return while_loop(is_steep, step, {start, slope_at(start)}, 1000)[0];
}

// Minimises over x what an inner descent has minimised over y.
inline Vars nested_descent(const Vars& in) {
  const auto cost = [](const Var& x, const Var& y) {
    return sum(square(y - x)) + 0.1 * sum(square(square(y))) + square(x[0] - 1) + 0.5 * square(x[1] + y[0]);
  };
  const auto outer_slope = [&](const Var& x) {
    const Var y = descended([&](const Var& at) { return grad(cost(x, at), at); }, in[1], 0.1);
    return grad(cost(x, stop_gradient(y)), x);
  };
  return {descended(outer_slope, in[0], 0.1)};
}

// 256 steps of Hamiltonian dynamics in a banana-shaped valley.
inline Vars leapfrog(const Vars& in) {
  const auto force = [](const Var& q) { return -grad(0.5 * square(q[0]) + 2 * square(q[1] - 0.5 * square(q[0])), q); };
  const auto step = [&](const Vars& state, const Vars&) -> Step {
    const Var half = state[1] + 0.01 * force(state[0]), q = state[0] + 0.02 * half;
    return {{q, half + 0.01 * force(q)}};
  };
  return scan(step, in, {}, {.length = 256}).carry;
}

// The weighted error of one projection. Its 15 numbers are a rotation as a vector, the camera's centre, focal length,
// principal point and two distortions, then the point and the weight.
inline Var projection_error(const Var& p, const Var& seen) {
  const Var turn = p[Slice{0, 3}], x = p[Slice{11, 14}] - p[Slice{3, 6}];
  const Var angle = sqrt(sum(square(turn))), w = turn / angle;
  const Var across = stack({w[1] * x[2] - w[2] * x[1], w[2] * x[0] - w[0] * x[2], w[0] * x[1] - w[1] * x[0]});
  const Var turned = x * cos(angle) + across * sin(angle) + w * (sum(w * x) * (1 - cos(angle)));
  const Var flat = turned[Slice{0, 2}] / (turned[2] + 8), radius = sum(square(flat));
  return p[14] * (flat * (p[6] * (1 + radius * (p[9] + radius * p[10]))) + p[Slice{7, 9}] - seen);
}

inline Vars camera_jacobians(const Vars& in) {
  return vmap([](const Vars& one) { return Vars{jacobian(projection_error(one[0], one[1]), one[0])}; }, in);
}

}  // namespace small_work
