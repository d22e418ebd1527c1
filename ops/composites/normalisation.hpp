// The composites behind layer norm and batch norm.
#pragma once

#include "ops/composites/composite.hpp"

namespace tenon {

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): an op's members are found from its own type.

// (x - mean) / sqrt(variance + epsilon), along the last axis.
struct LayerNormalisation : Composite {
  double epsilon = 0;

  static std::string_view name() { return "layer_norm"; }
  Fields fields() { return {{"definition", &definition}, {"epsilon", &epsilon}}; }
  void check(const Form& form) const;
  Vars batch(const Batching& given) const { return batched_by_name(*this, given); }
};
Var layer_normalised(const Var& x, double epsilon);

// The same along every axis but 1, times a weight and plus a bias for each channel on that axis.
// Operands: x, weight and bias. Outputs: the result, and the mean and the variance, with extent 1 on the other axes.
struct BatchNormalisation : Composite {
  double epsilon = 0;

  static std::string_view name() { return "batch_norm"; }
  Fields fields() { return {{"definition", &definition}, {"epsilon", &epsilon}}; }
  void check(const Form& form) const;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

struct BatchNormalised {
  Var result, mean, variance;
};
BatchNormalised batch_normalised(const Var& x, const Var& weight, const Var& bias, double epsilon);

// A vector, made to broadcast along axis 1 of `x`.
Var along_channels(const Var& values, const Var& x);

}  // namespace tenon
