// Functions with named extents, for the tests and the benchmark of classes of sizes.
#pragma once

#include <tenon/tenon.hpp>

#include "support/noise.hpp"

struct SizedModel {
  using Dim = tenon::Dim;
  using Var = tenon::Var;
  using Vars = tenon::Vars;

  std::string name;
  // The shapes of its float inputs, given a name or a number. An input of rank 1 holds positions below that.
  std::function<std::vector<tenon::Shape>(const Dim& n)> shapes;
  std::function<Vars(const Vars& inputs)> outputs;

  tenon::Function compiled(const Dim& n = "n", tenon::DType dtype = tenon::f32) const {
    Vars inputs;
    for (const tenon::Shape& shape : shapes(n))
      inputs.push_back(input("x" + std::to_string(inputs.size()), shape.size() == 1 ? tenon::i64 : dtype, shape));
    return compile(inputs, outputs(inputs));
  }

  tenon::Tensors arguments(std::int64_t n, tenon::DType dtype = tenon::f32) const {
    tenon::Tensors made;
    for (int seed = 0; const tenon::Shape& shape : shapes(n)) {
      tenon::Extents extents;
      for (const Dim& extent : shape) extents.push_back(extent.known().value_or(0));
      made.push_back(shape.size() == 1 ? labels(extents, n, ++seed) : noise(extents, ++seed, 0.25, dtype));
    }
    return made;
  }

  static std::vector<SizedModel> all();
};

inline std::vector<SizedModel> SizedModel::all() {
  using namespace tenon;
  using Shapes = std::vector<Shape>;
  const auto with_gradients = [](const Var& cost, const Vars& weights) {
    Vars outputs = grad(cost, weights);
    outputs.push_back(cost);
    return outputs;
  };
  const auto mlp_cost = [](const Vars& x) { return mean(square(dot(tanh(dot(x[0], x[1])), x[2]) - 1)); };
  const auto mlp_shapes = [](const Dim& n) { return Shapes{{n, 16}, {16, 32}, {32, 4}}; };
  return {
      {"elementwise", [](const Dim& n) { return Shapes{{n, 3}}; }, [](const Vars& x) { return Vars{tanh(x[0]) * 2}; }},
      {"mlp", mlp_shapes, [=](const Vars& x) { return with_gradients(mlp_cost(x), {x[1], x[2]}); }},
      {"hvp", mlp_shapes, [=](const Vars& x) { return hvp(mlp_cost(x), Vars{x[1], x[2]}, Vars{x[1], x[2]}); }},
      {"deep", [](const Dim& n) { return Shapes{{n, 8}, {8, 8}}; },
       [=](const Vars& x) {
         Var y = x[0];
         for (int layer = 0; layer < 24; ++layer) y = nn::layer_norm(y + gelu(dot(y, x[1])));
         return with_gradients(sum(y * x[0]), {x[1]});
       }},
      {"attention", [](const Dim& n) { return Shapes{{2, n, 16}, {16, 48}}; },
       [=](const Vars& x) {
         const Vars parts = split(dot(nn::layer_norm(x[0]), x[1]), 3, 2);
         return with_gradients(sum(square(nn::attention(parts[0], parts[1], parts[2], {.causal = true}))), x);
       }},
      {"decoding", [](const Dim& n) { return Shapes{{4, n, 16}, {4, n, 16}, {4, 1, 16}}; },
       [](const Vars& x) {
         const Var keys = concatenate({x[0], x[2]}, 1), values = concatenate({x[1], x[2]}, 1);
         return Vars{nn::attention(x[2], keys, values), keys, values};
       }},
      {"recurrent", [](const Dim& n) { return Shapes{{n, 2, 16}, {16, 16}, {16, 16}}; },
       [=](const Vars& x) {
         const auto step = [&](const Vars& state, const Vars& items) {
           const Var next = tanh(dot(items[0], x[1]) + dot(state[0], x[2]));
           return Step{{next}, {next}};
         };
         return with_gradients(mean(square(scan(step, {zeros({2, 16}, x[0].dtype())}, {x[0]}).outputs[0])), x);
       }},
      {"graph", [](const Dim& n) { return Shapes{{n, 16}, {3 * n}, {3 * n}, {16, 16}}; },
       [=](const Vars& x) {
         const Var mixed = tanh(dot(add_at(x[0], {x[2]}, x[0][x[1]]), x[3]));
         return with_gradients(mean(logsumexp(mixed, 1)), {x[0], x[3]});
       }},
      {"convolution", [](const Dim& n) { return Shapes{{1, 4, n + 2}, {8, 4, 3}}; },
       [=](const Vars& x) { return with_gradients(sum(square(conv1d(x[0], x[1]))), x); }},
      {"mesh", [](const Dim& n) { return Shapes{{n + 2, 8}}; },
       [=](const Vars& x) {
         const Var bend = x[0][Slice{2}] - 2 * x[0][Slice{1, -1}] + x[0][Slice{0, -2}];
         return with_gradients(sum(square(bend)) + sum(sin(cumsum(x[0], 0))), x);
       }},
      {"pairs", [](const Dim& n) { return Shapes{{n, 3}}; },
       [=](const Vars& x) { return with_gradients(sum(exp(-sum(square(expand_dims(x[0], 1) - x[0]), 2))), x); }},
      {"lanes", [](const Dim& n) { return Shapes{{n, 3}}; },
       [](const Vars& x) {
         return vmap([](const Vars& point) { return Vars{jacobian(point[0] / l2_norm(point[0]), point[0])}; }, x);
       }},
  };
}
