// Stores and layers. Each layer is held against its formula in plain ops.
#include "expect.hpp"

namespace released {
namespace {

Var noise(const Extents& shape, int seed = 1) { return constant(scattered(shape, seed)); }
Var bias_of(const std::optional<Var>& bias) { return bias.value_or(Var()); }
Var per_channel(const std::optional<Var>& bias) { return reshape(bias_of(bias), {-1, 1, 1}); }

void stores() {
  const nn::Store store(3, f64), block = store["blocks"][0];
  expect(store.dtype() == f64 && nn::Store().dtype() == f32);
  const Var weight = block.parameter("weight", ones({2})), count = store.buffer("count", wholes({7}));
  expect(weight.dtype() == f64 && count.dtype() == i64);
  expect(store.parameters().size() == 1 && store.parameters()[0].is(weight));
  expect(block.state_dict().contains("weight"));
  expect_same(store.rng().uniform({2}), nn::Store(3, f64).rng().uniform({2}));

  NamedTensors values = store.state_dict();
  expect_values(values.at("count"), {7});
  values.at("blocks.0.weight") = Tensor::full({2}, 5, f32);
  values["extra"] = tensor_of({1});
  expect_throws<ShapeError>([&] { store.load_state_dict(values); });
  expect_values(weight, {1, 1});
  store.load_state_dict(values, nn::LoadOptions{.ignore_extra = true});
  expect_values(weight, {5, 5});
  expect_mentions(printed(store), "blocks.0.weight");
}

void first_values() {
  Rng rng(1);
  // Over 30,000 draws, 5% is at least six standard errors of a variance.
  const Shape shape{100, 300};
  const auto expect_variance = [](const Var& drawn, double wanted, Location where = Location::current()) {
    expect_values(variance(drawn) / wanted, {1}, 0.05, where);
  };
  expect_variance(nn::xavier_uniform(rng, shape), 2.0 / 400);
  expect_variance(nn::xavier_normal(rng, shape, 2), 8.0 / 400);
  expect_variance(nn::kaiming_uniform(rng, shape, 3), 18.0 / 300);
  expect_variance(nn::kaiming_normal(rng, shape), 2.0 / 300);
  const Var rows = nn::orthogonal(rng, {2, 5}, 3);
  expect_values(matmul(rows, transpose(rows)) / 9, {1, 0, 0, 1}, f32_tolerance);
}

void modes() {
  const Rng rng(1);
  const nn::Mode training = nn::Mode::training(rng);
  nn::Mode mode = nn::Mode::evaluation();
  expect(training.is_training() && !mode.is_training() && training.rng().state().is(rng.state()));
  const Var x = ones({10000}, f64);
  expect_same(nn::dropout(x, 0.75, mode), x);
  const Var dropped = nn::dropout(x, 0.75, training);
  expect_values(stack({amin(dropped), amax(dropped)}), {0, 4}, f32_tolerance);
  expect_values(mean(dropped), {1}, 0.1);

  mode = training;
  const Var counter = shared(Tensor::scalar<double>(1));
  mode.update(counter, [](const Var& value) { return value + 2; });
  nn::Mode(mode).update(counter, [](const Var& value) { return value * 10; });
  compile({}, {}, {.updates = training.updates()})();
  expect_values(counter.value(), {30});
}

void dense_layers() {
  const nn::Store store(1, f64);
  const Var x = noise({4, 3});
  const nn::Linear linear(store["linear"], 3, 2), unbiased(store["unbiased"], 3, 2, nn::LinearOptions{.bias = false});
  expect_same(linear(x), matmul(x, transpose(linear.weight)) + bias_of(linear.bias));
  expect(!unbiased.bias && store.state_dict().contains("linear.bias"));

  const nn::Embedding embedding(store["embedding"], 5, 3);
  expect_same(embedding(wholes({4, 0})), stack({embedding.weight[4], embedding.weight[0]}));

  const nn::LayerNorm norm(store["norm"], 3, nn::LayerNormOptions{.epsilon = 0.5});
  norm.weight.set_value(tensor_of({1, 2, 3}));
  norm.bias.set_value(tensor_of({4, 5, 6}));
  expect_same(norm(x), nn::layer_norm(x, norm.options.epsilon) * reals({1, 2, 3}) + reals({4, 5, 6}));
  expect(norm.options.epsilon == 0.5 && nn::LayerNorm(store["usual"], 3).options.epsilon == 1e-5);
}

void convolutions() {
  const nn::Store store(1, f64);
  const Var signal = noise({2, 4, 9}), image = noise({2, 4, 6, 5});
  const nn::Conv1d line(store["line"], 4, 6, 3,
                        nn::Conv1dLayerOptions{.stride = 2, .padding = 1, .dilation = 2, .groups = 2, .bias = true});
  expect_type(line(signal), f64, {2, 6, 4});
  expect_same(line(signal), conv1d(signal, line.weight, line.options) + expand_dims(bias_of(line.bias), 1));

  const nn::ConvLayerOptions options{.stride = {2, 1}, .padding = 1, .dilation = {1, 2}, .groups = 2, .bias = true};
  const nn::Conv2d down(store["down"], 4, 6, {3, 2}, options);
  expect_type(down(image), f64, {2, 6, 3, 5});
  expect_same(down(image), conv2d(image, down.weight, down.options) + per_channel(down.bias));
  const nn::ConvTranspose2d up(store["up"], 4, 6, 3, options);
  expect_type(up(image), f64, {2, 6, 11, 7});
  expect_same(up(image), conv_transpose2d(image, up.weight, up.options) + per_channel(up.bias));
  expect_type(nn::Conv1d(store["a"], 4, 1, 3)(signal), f64, {2, 1, 7});
  expect_type(nn::Conv2d(store["b"], 4, 1, 3)(image), f64, {2, 1, 4, 3});
  expect_type(nn::ConvTranspose2d(store["c"], 4, 1, 3)(image), f64, {2, 1, 8, 7});
}

void batch_norm() {
  const nn::Store store(1, f64);
  const nn::BatchNorm norm(store["norm"], 1, nn::BatchNormOptions{.epsilon = 3, .momentum = 0.5});
  expect(norm.options.momentum == 0.5 && nn::BatchNorm(store["usual"], 1).options.momentum == 0.1);
  norm.weight.set_value(tensor_of({2}));
  norm.bias.set_value(tensor_of({10}));
  const Var x = reals({1, 3}, {2, 1});
  const nn::Mode mode = nn::Mode::training(Rng(1));
  const Var y = norm(x, mode);
  expect_values(compile({}, {y}, {.updates = mode.updates()})()[0], {9, 11});
  expect_values(norm.running_mean, {1});
  expect_values(norm.running_var, {1.5});
  expect_values(norm.num_batches_tracked, {1});
  expect_values(norm(x, nn::Mode::evaluation()), {10, 10 + 4 / std::sqrt(4.5)});
}

void attention() {
  const nn::Store store(1, f64);
  const nn::Mode mode = nn::Mode::evaluation();
  const nn::MultiheadAttention attend(store, 4, 2, nn::MultiheadAttentionOptions{.dropout = 0.5, .bias = false});
  const NamedTensors weights = store.state_dict();
  expect(weights.size() == 2);
  const Vars projections = split(constant(weights.at("in_proj_weight")), 3);
  const auto by_formula = [&](const Var& query, const Var& memory, bool causal) {
    const auto heads = [&](const Var& x, std::size_t role) {
      return swapaxes(reshape(matmul(x, transpose(projections[role])), {1, -1, 2, 2}), 1, 2);
    };
    const Var mixed = nn::attention(heads(query, 0), heads(memory, 1), heads(memory, 2), {.causal = causal});
    return matmul(reshape(swapaxes(mixed, 1, 2), query.shape()), transpose(constant(weights.at("out_proj.weight"))));
  };
  const Var x = noise({1, 3, 4}), memory = noise({1, 5, 4}, 2);
  expect_same(attend(x, mode, {.causal = true}), by_formula(x, x, true));
  expect_same(attend(x, memory, memory, mode), by_formula(x, memory, false));
  expect_values(any_true(abs(attend(x, nn::Mode::training(Rng(1))) - attend(x, mode)) > 1e-3), {1});
  expect_type(nn::MultiheadAttention(store["biased"], 4, 2)(x, mode), f64, {1, 3, 4});
}

void recurrent_layers() {
  const nn::Store store(1, f64);
  const nn::Mode mode = nn::Mode::evaluation();
  const Var x = noise({2, 1, 3}), h = noise({1, 2, 4}, 2), c = noise({1, 2, 4}, 3);
  const auto gates = [&](const std::string& layer, const std::string& side, const Var& from, int count) {
    const NamedTensors weights = store[layer].state_dict();
    const Var product = matmul(from, transpose(constant(weights.at("weight_" + side + "_l0"))));
    return split(product + constant(weights.at("bias_" + side + "_l0")), count, 1);
  };
  const Var first = x[{Slice{}, 0}];

  const nn::LSTM lstm(store["lstm"], 3, 4);
  Vars of_x = gates("lstm", "ih", first, 4), of_h = gates("lstm", "hh", h[0], 4);
  const Var cell = sigmoid(of_x[1] + of_h[1]) * c[0] + sigmoid(of_x[0] + of_h[0]) * tanh(of_x[2] + of_h[2]);
  const auto [outputs, state] = lstm(x, mode, {.initial = {h, c}});
  expect_same(state[1][0], cell);
  expect_same(outputs[{Slice{}, 0}], sigmoid(of_x[3] + of_h[3]) * tanh(cell));

  const nn::GRU gru(store["gru"], 3, 4);
  of_x = gates("gru", "ih", first, 3), of_h = gates("gru", "hh", h[0], 3);
  const Var kept = sigmoid(of_x[1] + of_h[1]), fresh = tanh(of_x[2] + sigmoid(of_x[0] + of_h[0]) * of_h[2]);
  expect_same(gru(x, mode, {.initial = {h}}).state[0][0], (1 - kept) * fresh + kept * h[0]);

  const nn::Recurrent deep = nn::GRU(
      store["deep"], 3, 4, nn::RecurrentOptions{.layers = 2, .bidirectional = true, .dropout = 0.5, .bias = false});
  expect(store["deep"].parameters().size() == 8);
  const Var padded = noise({1, 5, 3});
  const nn::Recurrence cut = deep(padded, mode, nn::SequenceOptions{.lengths = wholes({3})});
  const nn::Recurrence whole = deep(padded[{Slice{}, Slice{0, 3}}], mode);
  expect_type(cut.outputs, f64, {1, 5, 8});
  expect_same(cut.outputs, pad(whole.outputs, {{0, 0}, {0, 2}, {0, 0}}));
  expect_same(cut.state[0], whole.state[0]);
}

int run_program(int argc, char** argv) {
  return run_checks(argc, argv,
                    {stores, first_values, modes, dense_layers, convolutions, batch_norm, attention, recurrent_layers});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
