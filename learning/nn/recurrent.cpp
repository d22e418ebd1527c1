// LSTM and GRU: a scan for each layer and direction.
#include <tenon/control.hpp>

#include "learning/nn/parts.hpp"
#include "ops/primitives/indexing.hpp"

namespace tenon::nn {
namespace {

Vars lstm_step(const Vars& state, const Var& from_input, const Var& from_state) {
  const Vars gate = split(from_input + from_state, 4, 1);  // Input, forget, candidate, output.
  const Var cell = sigmoid(gate[1]) * state[1] + sigmoid(gate[0]) * tanh(gate[2]);
  return {sigmoid(gate[3]) * tanh(cell), cell};
}

Vars gru_step(const Vars& state, const Var& from_input, const Var& from_state) {
  const Vars x = split(from_input, 3, 1), h = split(from_state, 3, 1);  // Reset, update, candidate.
  const Var candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {candidate + sigmoid(x[1] + h[1]) * (state[0] - candidate)};
}

// [steps, batch, 1]: whether each step is within its sequence.
Var steps_within(const Var& lengths, const Var& sequences) {
  if (lengths.shape() != Shape{sequences.dim(0)})
    fail<ShapeError>("the lengths must have the shape [{}], but have {}", str(sequences.dim(0)), str(lengths.shape()));
  const Var checked = checked_positions(lengths.named("lengths"), sequences.dim(1) + 1, false);
  return expand_dims(expand_dims(arange(sequences.dim(1)), 1) < checked, 2);
}

}  // namespace

struct Recurrent::Cell {
  const char* name;
  std::int64_t gates;
  std::size_t states;  // The first is the output.
  Vars (*step)(const Vars& state, const Var& from_input, const Var& from_state);
};

// One layer in one direction.
struct Recurrent::Sweep {
  bool reverse;
  Var input_weight, state_weight;
  std::optional<Var> input_bias = {}, state_bias = {};

  // Here the steps are axis 0. `within` may be empty.
  Step run(const Cell& cell, const Var& x, const Vars& initial, const Var& within) const {
    const auto body = [&](const Vars& state, const Vars& items) -> Step {
      Vars next = cell.step(state, items[0], affine(state[0], state_weight, state_bias));
      if (!is_set(within)) return {next, {next[0]}};
      const Var output = where(items[1], next[0], 0);
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(items[1], next[i], state[i]);
      return {next, {output}};
    };
    Vars sequences{affine(x, input_weight, input_bias)};
    if (is_set(within)) sequences.push_back(within);
    return scan(body, initial, sequences, {.reverse = reverse});
  }
};

Recurrent::Recurrent(const Cell& cell, const Store& store, std::int64_t in, std::int64_t hidden,
                     RecurrentOptions options, Location where)
    : cell_(&cell), options_(options) {
  const Site site(cell.name, where);
  require_positive({{"number of inputs", in}, {"hidden size", hidden}, {"number of layers", options.layers}});
  require_probability(options.dropout, "dropout");
  const int directions = options.bidirectional ? 2 : 1;
  const Dim rows = cell.gates * Dim(hidden);
  std::vector<Sweep> sweeps;
  for (int layer = 0; layer < options.layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      const auto add = [&](std::string_view name, const Shape& shape) {
        return drawn(store, fmt::format("{}_l{}{}", name, layer, direction == 1 ? "_reverse" : ""), shape, hidden);
      };
      sweeps.push_back({direction == 1, add("weight_ih", {rows, layer == 0 ? in : directions * hidden}),
                        add("weight_hh", {rows, hidden})});
      if (!options.bias) continue;
      sweeps.back().input_bias = add("bias_ih", {rows});
      sweeps.back().state_bias = add("bias_hh", {rows});
    }
  }
  sweeps_ = std::make_shared<const std::vector<Sweep>>(std::move(sweeps));
}

Recurrence Recurrent::operator()(Operand input, const Mode& mode, const SequenceOptions& given) const {
  const Site site(cell_->name, {{"input", input}});
  if (!sweeps_) fail<GraphError>("the layer is empty: it was moved from");
  require_sequences(*input);
  const Var& weight = sweeps_->front().state_weight;
  const Type state_type{common_dtype({*input, weight}), {sweeps_->size(), input->dim(0), weight.dim(1)}};
  if (!given.initial.empty() && given.initial.size() != cell_->states)
    fail<ShapeError>("the state has {} parts, but {} are given", cell_->states, given.initial.size());
  for (const Var& part : given.initial) require_type(part, state_type, "the initial state");

  const Var within = given.lengths ? steps_within(*given.lengths, *input) : Var();
  Var x = swapaxes(input, 0, 1);
  // Padding may hold anything, and a NaN there would reach the weights' gradients.
  if (is_set(within)) x = where(within, x, 0);
  std::vector<Vars> last(cell_->states);
  Vars outputs;
  for (std::size_t i = 0; i < sweeps_->size(); ++i) {
    Vars initial(cell_->states, zeros(part_of(state_type.shape, 1), state_type.dtype));
    for (std::size_t part = 0; part < given.initial.size(); ++part) initial[part] = given.initial[part][i];
    const Step swept = (*sweeps_)[i].run(*cell_, x, initial, within);
    for (std::size_t part = 0; part < last.size(); ++part) last[part].push_back(swept.carry[part]);
    outputs.push_back(swept.outputs[0]);
    if (options_.bidirectional && outputs.size() == 1) continue;
    x = options_.bidirectional ? concatenate(outputs, 2) : outputs[0];
    outputs.clear();
    if (i + 1 < sweeps_->size()) x = dropout(x, options_.dropout, mode);
  }
  Recurrence result{swapaxes(x, 0, 1), {}};
  for (const Vars& parts : last) result.state.push_back(stack(parts));
  return result;
}

const Recurrent::Cell Recurrent::lstm_cell{"LSTM", 4, 2, lstm_step}, Recurrent::gru_cell{"GRU", 3, 1, gru_step};

LSTM::LSTM(const Store& store, std::int64_t in, std::int64_t hidden, RecurrentOptions options, Location where)
    : Recurrent(lstm_cell, store, in, hidden, options, where) {}

GRU::GRU(const Store& store, std::int64_t in, std::int64_t hidden, RecurrentOptions options, Location where)
    : Recurrent(gru_cell, store, in, hidden, options, where) {}

}  // namespace tenon::nn
