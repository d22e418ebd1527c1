// What layers are built from.
#pragma once

#include <tenon/layers.hpp>

#include "ops/build.hpp"

namespace tenon::nn {

// Takes each number with its name.
void require_positive(std::initializer_list<std::pair<const char*, std::int64_t>> sizes);
void require_probability(double probability, std::string_view what);
void require_epsilon(double epsilon);
// A ShapeError unless `x` has this extent on this axis. `what` is the axis's plural: "channels".
void require_extent(const Var& x, int axis, const Dim& extent, std::string_view what);
void require_sequences(const Var& x);

// Between -bound and bound.
Var symmetric_uniform(Rng& rng, const Shape& shape, double bound);
// A new parameter with PyTorch's default first values: within 1 / sqrt(fan) of zero.
Var drawn(const Store& store, const std::string& name, const Shape& shape, std::int64_t fan);

// A bias for this weight, whose first axis is not among its fan.
Var drawn_bias(const Store& store, std::int64_t count, const Var& weight);

// x weight^T + bias
Var affine(const Var& x, const Var& weight, const std::optional<Var>& bias);

}  // namespace tenon::nn
