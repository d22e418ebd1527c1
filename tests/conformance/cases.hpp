// The conformance set, which conformance.cpp describes. The tests of saved ONNX models use it too.
#pragma once

#include <tenon/tenon.hpp>

#include <array>

#include "support/noise.hpp"

namespace tenon::conformance {

inline constexpr std::int64_t centred = 0, positive = -1;  // Any other kind is a count of classes.
struct Input {
  Extents shape;
  std::int64_t kind;
};
using Fingerprint = std::array<double, 3>;
inline constexpr std::array checks{"value", "grad", "rop", "hvp", "third", "vmap"};

struct Case {
  const char* group;
  const char* source;
  Var (*build)(const Vars&);
  std::vector<Input> inputs;
  Extents shape;
  bool real;  // Whether y has the inputs' dtype, and is not integer or boolean.
  std::array<Fingerprint, checks.size()> expected;
};

// Gives a case its source and its builder.
#define BODY(...)                                                              \
  #__VA_ARGS__, [](const Vars& in) -> Var {                                    \
    const auto nth = [&](std::size_t i) { return in[i % in.size()]; };         \
    [[maybe_unused]] const Var a = nth(0), b = nth(1), c = nth(2), d = nth(3); \
    __VA_ARGS__;                                                               \
  }

inline std::vector<Case> all_cases() {
  return {
#include "cases.inc"
  };
}

// Rounded to f32 first, so that both precisions see the same numbers.
inline Tensor sample(const Extents& shape, std::int64_t kind, int seed, DType dtype) {
  if (kind > 0) return labels(shape, kind, seed);
  std::vector<double> values = noise_values(shape, seed);
  for (double& value : values) value = static_cast<float>(kind == positive ? 1 + value / 2 : value);
  return Tensor::from(values, shape).astype(dtype);
}

// The inputs that have been made for some outputs, and their arguments.
struct Feeder {
  Vars inputs;
  Tensors arguments;

  Var operator()(const Tensor& value) {
    arguments.push_back(value);
    return inputs.emplace_back(input("in" + std::to_string(arguments.size()), value.dtype(), value.shape()));
  }
};

inline Vars outputs_for(const Case& test, std::string_view check, DType dtype, Feeder& feed) {
  Vars wrt, tangents;
  Vars operands;
  for (int seed = 1; auto [shape, kind] : test.inputs) {
    if (check == "vmap") shape.insert(shape.begin(), 2);
    operands.push_back(feed(sample(shape, kind, seed, dtype)));
    if (kind <= 0) {
      wrt.push_back(operands.back());
      tangents.push_back(feed(sample(shape, centred, seed + 10, dtype)));
    }
    ++seed;
  }
  if (check == "vmap") return vmap([&](const Vars& in) { return Vars{test.build(in)}; }, operands);

  const Var y = test.build(operands);
  if (y.shape() != test.shape) throw Error("wrong inferred shape");
  if ((y.dtype() == dtype) != test.real) throw Error("wrong dtype");
  if (check == "value") return {y};

  const auto zero = Disconnected::zero;
  const Var cost = sum(feed(sample(test.shape, centred, 20, dtype)) * square(cast(y, dtype) + 0.5));
  if (check == "grad") return grad(cost, wrt, zero);
  if (check == "rop") return {rop(cast(y, dtype), wrt, tangents, zero)};

  Vars products = hvp(cost, wrt, tangents, zero);
  if (check == "hvp") return products;
  Var curvature = zeros({}, dtype);
  for (std::size_t i = 0; i < wrt.size(); ++i) curvature += sum(products[i] * tangents[i]);
  return grad(curvature, wrt, zero);
}

}  // namespace tenon::conformance
