// Work whose sizes change from call to call, as sentences, graphs and decoding have. many_sizes.py is the same in
// PyTorch.
#pragma once

#include <tenon/tenon.hpp>

#include <cmath>

#include "support/noise.hpp"

namespace many_sizes {

using namespace tenon;

// Calls of one function, which are timed as a whole.
struct Series {
  std::function<Function()> build;
  std::vector<Tensors> calls = {};
  Tensors carried = {};  // More arguments for the first call. Later ones get the last results of the one before.

  void add_call(Tensors arguments) {
    for (Tensor& argument : arguments) argument = argument.to(Device::preferred());
    calls.push_back(std::move(arguments));
  }

  // `before` ends with what the call is to go on from.
  Tensors arguments_of(std::size_t call, const Tensors& before) const {
    Tensors arguments = calls[call];
    arguments.insert(arguments.end(), before.end() - std::ssize(carried), before.end());
    return arguments;
  }

  void run(const Function& function, Tensors& results) const {
    for (std::size_t call = 0; call < calls.size(); ++call)
      function.run(arguments_of(call, call == 0 ? carried : results), results);
  }
};

// Gives the parameters values that PyTorch's can be given too.
inline void fill_with_noise(const nn::Store& store) {
  for (int seed = 100; const Var& parameter : store.parameters()) {
    const Extents shape = parameter.value().shape();
    parameter.set_value(noise(shape, seed++, 1 / std::sqrt(static_cast<double>(shape.back()))));
  }
}

inline Function adam_step(const nn::Store& store, const Vars& inputs, const Var& loss) {
  return compile(inputs, {loss}, {.updates = train::adam(store.parameters(), grad(loss, store.parameters()))});
}

// An LSTM learns to repeat its input, from 200 sequences of 5 to 104 steps.
inline Series lstm_lengths() {
  const nn::Store store;
  const nn::LSTM lstm(store, 64, 64);
  fill_with_noise(store);
  Series series{[=] {
    const Var x = input("x", f32, {1, "time", 64});
    return adam_step(store, {x}, nn::mse(lstm(x, nn::Mode::evaluation()).outputs, x));
  }};
  for (int seed = 1000; const std::int64_t extra : labels({200}, 100, 1).to_vector<std::int64_t>())
    series.add_call({noise({1, 5 + extra, 64}, seed++)});
  return series;
}

// Two rounds of message passing learn which of a node's first 7 features is the greatest, from 256 graphs of 20 to 219
// nodes, with 2 to 6 edges for each.
inline Series gnn_sizes() {
  const nn::Store store;
  const std::vector<nn::Linear> rounds{{store[0], 64, 64}, {store[1], 64, 64}};
  const nn::Linear head(store["head"], 64, 7);
  fill_with_noise(store);
  Series series{[=] {
    const Var features = input("features", f32, {"nodes", 64}), classes = input("classes", i64, {"nodes"});
    const Var sources = input("sources", i64, {"edges"}), targets = input("targets", i64, {"edges"});
    Var x = features;
    for (const nn::Linear& linear : rounds) x = tanh(linear(add_at(x, {targets}, x[sources] * 0.1)));
    return adam_step(store, {features, sources, targets, classes}, nn::cross_entropy(head(x), classes));
  }};
  for (int seed = 1000; const std::int64_t extra : labels({256}, 200, 1).to_vector<std::int64_t>()) {
    const std::int64_t nodes = 20 + extra, edges = 2 * nodes + labels({1}, 4 * nodes, seed).item<std::int64_t>();
    const Tensor features = noise({nodes, 64}, seed + 1);
    series.add_call({features, labels({edges}, nodes, seed + 2), labels({edges}, nodes, seed + 3),
                     eval(argmax(constant(features.slice(1, 0, 7)), 1))});
    seed += 4;
  }
  return series;
}

// Four blocks of width 128 take 128 tokens, one to a call. Each call returns its keys and values one row longer.
inline Series decode_cache() {
  struct Block {
    nn::Linear project, merge, up, down;
  };
  const nn::Store store;
  std::vector<Block> blocks;
  for (const int i : {0, 1, 2, 3})
    blocks.push_back(
        {{store[i][0], 128, 384}, {store[i][1], 128, 128}, {store[i][2], 128, 512}, {store[i][3], 512, 128}});
  fill_with_noise(store);
  Series series{[=] {
    Vars in{input("token", f32, {1, 128})}, out{in[0]};
    const auto with_past = [&](const Var& row) {
      in.push_back(input("past" + std::to_string(in.size()), f32, {4, "past", 32}));
      return out.emplace_back(concatenate({in.back(), row}, 1));
    };
    Var x = in[0];
    for (const Block& block : blocks) {
      const Var heads = reshape(block.project(nn::layer_norm(x)), {3, 4, 1, 32});
      const Var keys = with_past(heads[1]), values = with_past(heads[2]);
      x += block.merge(reshape(nn::attention(heads[0], keys, values), {1, 128}));
      x += block.down(gelu(block.up(nn::layer_norm(x))));
    }
    out[0] = x;
    return compile(in, out);
  }};
  for (int token = 0; token < 128; ++token) series.add_call({noise({1, 128}, 1000 + token)});
  series.carried.assign(2 * blocks.size(), Tensor::zeros({4, 0, 32}));
  return series;
}

}  // namespace many_sizes
