// Times layers and losses with their gradients, in f32. Prints a line for each: its name, microseconds and workspace
// bytes. usage: layers [PART_OF_A_NAME] layers.py runs it beside PyTorch.
#include <tenon/tenon.hpp>

#include <iostream>

#include "best_time.hpp"
#include "support/noise.hpp"

namespace {

using namespace tenon;

struct Case {
  std::string name;
  Extents shape;
  std::int64_t classes;  // Of the ids, which have one for each row.
  std::function<Var(const Var& x, const Var& ids)> run;
};

std::vector<Case> cases_on(const nn::Store& store) {
  constexpr std::int64_t words = 50257, nodes = 20000;
  const Extents image{16, 64, 32, 32}, tokens{2048, 768}, logits{256, words}, messages{200000, 32};
  const auto alone = [](const nn::Layer& layer) { return [=](const Var& x, const Var&) { return layer(x); }; };
  const auto linear_by = [&](double factor) {
    return alone(nn::Upsample({.scale_factor = factor, .mode = nn::Interpolation::linear}));
  };
  const auto by_node = [](auto reduce) { return [=](const Var& x, const Var& ids) { return reduce(x, ids, +nodes); }; };
  const auto quarter_ignored = [](const nn::CrossEntropyLoss& criterion) {
    return [=](const Var& x, const Var& ids) { return criterion(x, where(ids < words / 4, -100, ids)); };
  };
  const auto kl = [](const Var& x) { return nn::kl_div(log_softmax(x), softmax(stop_gradient(x) / 2)); };
  return {{"leaky_relu", tokens, 1, alone(nn::leaky_relu)},
          {"elu", tokens, 1, alone(nn::elu)},
          {"gelu_tanh", tokens, 1, alone(nn::gelu_tanh)},
          {"RMSNorm", tokens, 1, alone(nn::RMSNorm(store["RMSNorm"], 768))},
          {"GroupNorm", image, 1, alone(nn::GroupNorm(store["GroupNorm"], 8, 64))},
          {"Upsample nearest 2", image, 1, alone(nn::Upsample({.scale_factor = 2}))},
          {"Upsample linear 2", image, 1, linear_by(2)},
          {"Upsample linear 1.5", image, 1, linear_by(1.5)},
          {"segment_sum", messages, nodes, by_node(nn::segment_sum)},
          {"segment_max", messages, nodes, by_node(nn::segment_max)},
          {"segment_softmax", {800000, 4}, nodes, by_node(nn::segment_softmax)},
          {"cross_entropy", logits, words, nn::cross_entropy},
          {"cross_entropy ignored", logits, words, quarter_ignored({})},
          {"cross_entropy smoothed", logits, words,
           quarter_ignored({.weight = 1 + cos(arange(words)), .label_smoothing = 0.1})},
          {"huber_loss", tokens, 1, alone([](const Var& x) { return nn::huber_loss(x, 0.5); })},
          {"kl_div", tokens, 1, alone(kl)}};
}

}  // namespace

int main(int argc, char** argv) try {
  const nn::Store store;
  for (const Case& timed : cases_on(store)) {
    if (argc > 1 && timed.name.find(argv[1]) == std::string::npos) continue;
    const Var x = input("x", f32, timed.shape), ids = input("ids", i64, {x.dim(0)}), y = timed.run(x, ids);
    const Var cotangent = input("cotangent", f32, y.shape());
    Vars wrt = store[timed.name].parameters();
    wrt.push_back(x);
    Vars outputs = grad(sum(y * cotangent), wrt);
    outputs.push_back(y);
    Extents extents;
    for (const Dim& extent : y.shape()) extents.push_back(extent.known().value_or(0));
    const Tensors arguments{noise(timed.shape, 1, 3), labels({timed.shape[0]}, timed.classes, 2), noise(extents, 3)};
    const Function step = compile({x, ids, cotangent}, outputs);
    std::cout << timed.name << '\t' << microseconds_of(step, arguments) << '\t' << step.workspace_bytes(arguments)
              << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "layers: " << error.what() << '\n';
  return 1;
}
