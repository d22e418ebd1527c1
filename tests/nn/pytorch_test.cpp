// Layers and update rules against what PyTorch gave in fixtures.py.
#include "support/check.hpp"
#include "support/folder.hpp"

namespace tenon::testing {
namespace {

std::filesystem::path fixture(std::string_view name) {
  return std::filesystem::path(TENON_SOURCE_DIR) / "tests/nn/fixtures" / name;
}

struct Model {
  nn::Store store{1, f64};
  nn::Linear linear{store["linear"], 4, 3};
  nn::Conv1d conv1d{store["conv1d"], 5, 2, 3, {.padding = 1, .bias = false}};
  nn::Conv2d conv2d{store["conv2d"], 2, 4, {2, 3}, {.stride = {2, 1}, .padding = 1, .groups = 2}};
  nn::ConvTranspose2d transposed{store["transposed"], 2, 4, 2, {.stride = 2, .groups = 2}};
  nn::Embedding embedding{store["embedding"], 7, 3};
  nn::LayerNorm layer_norm{store["norms"][0], 4};
  nn::BatchNorm batch_norm{store["norms"][1], 2};
  nn::MultiheadAttention attention{store["attention"], 4, 2};
  nn::LSTM lstm{store["lstm"], 4, 3, {.layers = 2, .bidirectional = true}};
  nn::GRU gru{store["gru"], 4, 3, {.layers = 2, .bidirectional = true}};

  Vars outputs(const NamedTensors& data, const nn::Mode& training) const {
    const Var x = fed(data.at("x")), images = fed(data.at("images")), lengths = fed(data.at("lengths"));
    const nn::Mode mode = nn::Mode::evaluation();
    const nn::Recurrence packed = lstm(x, mode, {.lengths = lengths});
    const Var visible = arange(5) < reshape(lengths, {3, 1, 1, 1});
    Vars found{linear(x).named("linear"),
               conv1d(x).named("conv1d"),
               conv2d(images).named("conv2d"),
               transposed(images).named("transposed"),
               embedding(lengths).named("embedding"),
               layer_norm(x).named("layer_norm"),
               batch_norm(images, mode).named("batch_norm"),
               attention(x, mode, {.causal = true}).named("causal"),
               attention(x[{Slice{}, Slice{0, 2}}], x, 2 * x, mode, {.visible = visible}).named("cross"),
               packed.outputs.named("lstm"),
               packed.state[0].named("h"),
               packed.state[1].named("c"),
               gru(x, mode, {.initial = {fed(data.at("initial"))}}).outputs.named("gru")};
    Var cost = zeros({}, f64);
    for (const Var& y : found) cost += sum(sin(y));
    const Vars weights = store.parameters(), gradients = grad(cost, weights);
    for (std::size_t i = 0; i < weights.size(); ++i) found.push_back(gradients[i].named("grad." + weights[i].name()));
    found.push_back(batch_norm(images, training).named("training"));
    return found;
  }
};

using PyTorch = InFolder;

// To renew by_tenon, run with TENON_RENEW=1, and then run fixtures.py.
TEST_F(PyTorch, GivesTheSameOutputsAndGradientsWhoeverMadeTheWeights) {
  if (std::getenv("TENON_RENEW") != nullptr) save(fixture("by_tenon.safetensors"), Model().store.state_dict());
  const NamedTensors results = load_named(fixture("results.safetensors"));
  for (const std::string author : {"tenon", "pytorch"}) {
    const Model model;
    if (author == "pytorch") model.store.load_state_dict(load_named(fixture("by_pytorch.safetensors")));
    const nn::Mode training = nn::Mode::training(Rng(0));
    const Vars outputs = model.outputs(results, training);
    const Tensors found = values_of(outputs, {.updates = training.updates()});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      SCOPED_TRACE(author + "/" + outputs[i].name());
      expect_close(found[i], results.at(author + "/" + outputs[i].name()), 1e-11);
    }
    expect_close(model.batch_norm.running_mean.value(), results.at(author + "/running_mean"), 1e-13);
    expect_close(model.batch_norm.running_var.value(), results.at(author + "/running_var"), 1e-13);
  }
}

TEST_F(PyTorch, FollowsTheSameTrajectories) {
  using namespace train;
  const NamedTensors results = load_named(fixture("results.safetensors"));
  const Vars w{shared(results.at("start"))}, g = grad(sum(sin(cumsum(w[0], 0))) + sum(square(w[0])), w);
  const Clock clock{input("step", i64, {}), 20};
  const std::map<std::string, Updates> rules{
      {"sgd", sgd(w, g, {.lr = 0.1})},
      {"momentum", sgd(w, g, {.lr = 0.05, .momentum = 0.9, .weight_decay = 0.1})},
      {"nesterov", sgd(w, g, {.lr = 0.05, .momentum = 0.9, .nesterov = true})},
      {"adam", adam(w, g, {.lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .weight_decay = 0.1})},
      {"adamw", adamw(w, g, {.lr = 0.1})},
      {"rmsprop", rmsprop(w, g)},
      {"centered", rmsprop(w, g, {.alpha = 0.9, .weight_decay = 0.1, .momentum = 0.5, .centered = true})},
      {"cosine", sgd(w, g, {.lr = 0.1 * cosine_decay(clock, {.end = 0.1})})},
      {"linear", sgd(w, g, {.lr = 0.1 * linear_decay(clock)})},
      {"steps", sgd(w, g, {.lr = 0.1 * step_decay(clock, 6, 0.5)})},
      {"norm", sgd(w, clip_by_norm(g, 1), {.lr = 0.1})},
      {"value", sgd(w, clip_by_value(g, 0.5), {.lr = 0.1})}};
  for (const auto& [name, updates] : rules) {
    SCOPED_TRACE(name);
    w[0].set_value(results.at("start"));
    const Function step = compile({clock.step}, {}, {.updates = updates});
    for (std::int64_t i = 0; i < clock.steps; ++i) {
      step(i);
      expect_close(w[0].value(), results.at("rule/" + name).slice(0, i, i + 1).reshape({5}), 1e-11);
    }
  }
}

}  // namespace
}  // namespace tenon::testing
