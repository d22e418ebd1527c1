// RNN, GRU and LSTM. Each is a scan in one direction or both, after one product of all the inputs with their weights.
#include <tenon/control.hpp>

#include "formats/onnx/import/ops/formulas.hpp"
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

enum RecurrentInput : std::uint8_t {
  steps,
  input_weights,
  hidden_weights,
  biases,
  lengths,
  first_hidden,
  first_cell,
  peepholes
};

struct Activation {
  std::string name;
  double alpha = 0, beta = 0;

  Var operator()(const Var& x) const {
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Tanh") return tanh(x);
    if (name == "Relu") return relu(x);
    if (name == "Softsign") return softsign(x);
    if (name == "Softplus") return softplus(x);
    if (name == "LeakyRelu") return nn::leaky_relu(x, alpha);
    if (name == "ThresholdedRelu") return thresholded_relu(x, alpha);
    if (name == "Elu") return nn::elu(x, alpha);
    return hard_sigmoid(x, alpha, beta);
  }
};

// The lists of alphas and betas have entries only for the activations that take them.
std::vector<Activation> activations_of(const Call& call, const std::vector<std::string>& defaults) {
  const std::map<std::string, float> default_alphas{
      {"LeakyRelu", 0.01F}, {"ThresholdedRelu", 1}, {"Elu", 1}, {"HardSigmoid", 0.2F}};
  const std::vector<float> alphas = call.reals("activation_alpha", std::vector<float>());
  const std::vector<float> betas = call.reals("activation_beta", std::vector<float>());
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string& name : call.texts("activations", defaults)) {
    Activation& activation = activations.emplace_back(Activation{name});
    if (default_alphas.contains(name)) activation.alpha = alpha != alphas.end() ? *alpha++ : default_alphas.at(name);
    if (name == "HardSigmoid") activation.beta = beta != betas.end() ? *beta++ : 0.5;
  }
  if (activations.size() < defaults.size())
    refuse("it has {} activations, but needs {}", activations.size(), defaults.size());
  return activations;
}

// The weights and settings of one direction.
struct Cell {
  const Call& call;
  int direction;
  std::vector<Activation> activations;
  Var hidden_weights, hidden_bias;  // The bias is empty once it has been added to the inputs.

  Var activate(std::size_t which, const Var& x) const {
    return activations[which](call.has("clip") ? clip(x, -call.real("clip"), call.real("clip")) : x);
  }
  Var from_hidden(const Var& hidden) const { return matmul(hidden, transpose(hidden_weights)); }
};

// Each gives the next state, whose first part is the output.

Vars simple_step(const Cell& cell, const Vars& state, const Var& input) {
  return {cell.activate(0, input + cell.from_hidden(state[0]))};
}

Vars gru_step(const Cell& cell, const Vars& state, const Var& input) {
  const Var& hidden = state[0];
  const Dim width = hidden.dim(1);
  const bool resets_product = cell.call.flag("linear_before_reset");
  const Var product = resets_product ? cell.from_hidden(hidden) + cell.hidden_bias
                                     : matmul(hidden, transpose(narrowed(cell.hidden_weights, 0, 0, 2 * width)));
  const auto gate = [&](const Var& all, int which) { return narrowed(all, 1, which * width, width); };
  const Var update = cell.activate(0, gate(input, 0) + gate(product, 0));
  const Var reset = cell.activate(0, gate(input, 1) + gate(product, 1));
  const Var recalled = resets_product
                           ? reset * gate(product, 2)
                           : matmul(reset * hidden, transpose(narrowed(cell.hidden_weights, 0, 2 * width, width)));
  return {(1 - update) * cell.activate(1, gate(input, 2) + recalled) + update * hidden};
}

Vars lstm_step(const Cell& cell, const Vars& state, const Var& input) {
  enum Gate : std::uint8_t { in, out, forget, candidate };
  const Vars sums = split(input + cell.from_hidden(state[0]), 4, 1);
  const auto gate = [&](Gate which, const Var& memory) {
    if (!cell.call.has(peepholes)) return cell.activate(0, sums[which]);
    return cell.activate(0, sums[which] + split(cell.call[peepholes][cell.direction], 3)[which] * memory);
  };
  const Var admitted = gate(in, state[1]);
  const Var kept = cell.call.flag("input_forget") ? 1 - admitted : gate(forget, state[1]);
  const Var memory = kept * state[1] + admitted * cell.activate(1, sums[candidate]);
  return {gate(out, memory) * cell.activations[2](memory), memory};
}

struct Kind {
  int gates;
  std::size_t states;
  std::vector<std::string> activations;
  Vars (*step)(const Cell&, const Vars& state, const Var& input);
};

// An example that has ended keeps its state and gives zeros. So a reversed scan starts at each one's own end.
Step run_one_way(const Kind& kind, Cell cell, const Var& x, const Vars& initial, bool reverse) {
  const Call& call = cell.call;
  Var inputs = multiplied(x, transpose(call.of_rank(input_weights, 3)[cell.direction]));
  const Vars bias =
      call.has(biases) ? split(call.of_rank(biases, 2)[cell.direction], 2) : Vars(2, scalar(0.0, x.dtype()));
  if (call.flag("linear_before_reset")) cell.hidden_bias = bias[1];
  inputs += is_set(cell.hidden_bias) ? bias[0] : bias[0] + bias[1];

  const auto step = [&](const Vars& state, const Vars& items) {
    Vars next = kind.step(cell, state, items[0]);
    if (!call.has(lengths)) return Step{next, {next[0]}};
    const Var goes_on = expand_dims(items[1] < agreeing(call.of_rank(lengths, 1), 0, x.dim(1)), 1);
    const Var output = where(goes_on, next[0], 0);
    for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(goes_on, next[i], state[i]);
    return Step{next, {output}};
  };
  return scan(step, initial, {inputs, arange(x.dim(0))}, {.reverse = reverse});
}

Values recurrent(const Call& call, const Kind& kind) {
  const bool is_batch_first = call.flag("layout");
  const auto swapped = [&](const Var& x) { return is_batch_first ? swapaxes(x, 0, 1) : x; };
  const Var x = swapped(call.of_rank(steps, 3));
  const std::string way = call.text("direction", "forward");
  const int directions = way == "bidirectional" ? 2 : 1;
  const Var& weights = call.of_rank(hidden_weights, 3);
  const Dim width = call.has("hidden_size") ? Dim(call.count("hidden_size")) : weights.dim(2);
  require_type(weights, {x.dtype(), {directions, kind.gates * width, width}}, "its recurrent weights");
  const std::size_t per_direction = kind.activations.size();
  const auto activations =
      activations_of(call, directions == 2 ? joined(kind.activations, kind.activations) : kind.activations);

  const Shape of_states{directions, x.dim(1), width};
  std::vector<Vars> results(1 + kind.states);
  for (int direction = 0; direction < directions; ++direction) {
    Vars initial;
    for (std::size_t input = first_hidden; input < first_hidden + kind.states; ++input)
      initial.push_back(
          (call.has(input) ? agreeing(swapped(call[input]), of_states) : zeros(of_states, x.dtype()))[direction]);
    const Cell cell{call, direction, part_of(activations, direction == 0 ? 0 : per_direction), weights[direction], {}};
    const Step run = run_one_way(kind, cell, x, initial, way == "reverse" || direction == 1);
    results[0].push_back(run.outputs[0]);
    for (std::size_t i = 0; i < kind.states; ++i) results[i + 1].push_back(run.carry[i]);
  }
  const Var outputs = stack(results[0], 1);
  Values values{is_batch_first ? moved_axis(outputs, 2, 0) : outputs};
  for (const Vars& state : part_of(results, 1)) values.emplace_back(swapped(stack(state)));
  return values;
}

}  // namespace

Translations recurrent_ops() {
  constexpr std::string_view of_layers =
      "activation_alpha activation_beta clip direction=forward|reverse|bidirectional hidden_size input_forget layout "
      "linear_before_reset activations=Sigmoid|Tanh|Relu|Softsign|Softplus|LeakyRelu|ThresholdedRelu|Elu|HardSigmoid";
  return {
      {"RNN", [](const Call& call) { return recurrent(call, {1, 1, {"Tanh"}, simple_step}); }, of_layers},
      {"GRU", [](const Call& call) { return recurrent(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }, of_layers},
      {"LSTM", [](const Call& call) { return recurrent(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}); },
       of_layers},
  };
}

}  // namespace tenon::onnx
