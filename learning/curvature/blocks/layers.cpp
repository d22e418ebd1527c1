#include "learning/curvature/blocks/layers.hpp"

#include <tenon/autodiff.hpp>

#include "graph/traverse.hpp"
#include "learning/curvature/blocks/uses.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::curvature {
namespace {

// Where an axis of a reshape's or a transpose's operand lies in the result, if it stays whole.
std::optional<int> axis_after(const Node& view, int axis) {
  const Var& operand = view.operands[0];
  const Shape& shape = view.types[0].shape;
  for (int after = 0; after < std::ssize(shape); ++after)
    if (at(shape, after) == operand.dim(axis) && view.op->operand_axes(view, after) == AxisList{axis}) return after;
  return std::nullopt;
}

// Whether the two put each element of the parameter in the same place.
bool agree(const Arrangement& a, const Arrangement& b, const Var& parameter) {
  const Var positions = reshaped(arange(product_of(parameter.shape())), parameter.shape());
  const Vars both{a(positions), b(positions)};
  if (both[0].shape() != both[1].shape()) return false;
  const Tensors places = evaluate({{}, both}, {});
  return places[0].to_vector<std::int64_t>() == places[1].to_vector<std::int64_t>();
}

class Search {
 public:
  Search(const Var& outputs, const Vars& parameters) : outputs_(outputs), parameters_(parameters) {
    for (const NodePtr& node : nodes_since(parameters, {outputs}))
      for (std::size_t i = 0; i < node->operands.size(); ++i) readers_[node->operands[i]].push_back({node, i});
  }

  std::vector<Layer> layers() {
    std::vector<Layer> found;
    for (std::size_t i = 0; i < parameters_.size(); ++i)
      if (std::optional<Layer> layer = layer_of(i)) found.push_back(std::move(*layer));

    ValueMap<const Layer*> bias_at;
    for (const Layer& layer : found)
      for (const Use& use : layer.uses)
        if (made_by<Broadcast>(use.output) != nullptr) bias_at[use.output] = &layer;
    std::vector<bool> is_joined(parameters_.size());
    for (Layer& layer : found) {
      const Layer* bias = bias_of(layer, bias_at);
      if (bias == nullptr) continue;
      const Shape column = with_item(layer.weight_matrix(parameters_[layer.weight]).shape(), 2, 1);
      layer.bias = bias->weight;
      layer.bias_column = [column, flat = bias->weight_matrix](const Var& b) { return reshaped(flat(b), column); };
      is_joined[bias->weight] = true;
    }
    std::erase_if(found, [&](const Layer& layer) { return is_joined[layer.weight]; });
    return found;
  }

 private:
  struct Reader {
    NodePtr node;
    std::size_t operand;
  };

  // The ops that read the parameter, or a rearrangement of it. None if any of them is no layer.
  std::vector<Reading> readings_of(const Var& parameter) {
    struct Rearranged {
      Var value;
      Arrangement from_parameter;
    };
    std::vector<Reading> readings;
    for (std::vector<Rearranged> pending{{parameter, std::identity()}}; !pending.empty();) {
      const Rearranged next = std::move(pending.back());
      pending.pop_back();
      const Arrangement& before = next.from_parameter;
      for (const auto& [node, operand] : readers_[next.value]) {
        if (node->op->is<StopGradient>()) continue;
        if (node->op->is<Cast>() && is_float(node->types[0].dtype)) {
          pending.push_back({output_of(node), before});
        } else if (node->op->is<Reshape, Transpose>()) {
          const auto view = [before, op = node->op](const Var& x) { return output_of(make_node(op, {before(x)})); };
          pending.push_back({output_of(node), view});
        } else {
          std::optional<Reading> reading = read_as_layer(node, operand);
          if (!reading || !has_rows_for_each_example(reading->use)) return {};
          reading->matrix_of = [before, after = reading->matrix_of](const Var& x) { return after(before(x)); };
          readings.push_back(std::move(*reading));
        }
      }
    }
    return readings;
  }

  // A product of two parameters, say, has not.
  bool has_rows_for_each_example(const Use& use) const {
    const Dim examples = outputs_.dim(0), rows = use.inputs.dim(2);
    if (!examples.known()) return std::ranges::includes(names_in(rows), names_in(examples));
    return examples == 0 || floor_quotient(rows, examples) * examples == rows;
  }

  std::optional<Layer> layer_of(std::size_t weight) {
    std::vector<Reading> readings = readings_of(parameters_[weight]);
    if (readings.empty()) return std::nullopt;
    Layer layer{weight, readings[0].matrix_of, {}};
    const Arrangement transposed = [&](const Var& x) { return matrix_transpose(layer.weight_matrix(x)); };
    for (Reading& reading : readings) {
      reading.use.is_transposed =
          !layer.uses.empty() && !agree(reading.matrix_of, layer.weight_matrix, parameters_[weight]);
      if (reading.use.is_transposed && !agree(reading.matrix_of, transposed, parameters_[weight])) return std::nullopt;
      layer.uses.push_back(std::move(reading.use));
    }
    return layer;
  }

  const Reader* sole_reader_of(const Var& value) {
    return readers_[value].size() == 1 ? readers_[value].data() : nullptr;
  }

  // The broadcast along the use's rows that is added to its output before anything else reads that. Empty if none is.
  Var addend_of(const Use& use) {
    if (!use.feature_axes || use.is_transposed) return {};
    AxisList axes = *use.feature_axes;
    const Reader* reader = sole_reader_of(use.output);
    for (; reader != nullptr && reader->node->op->is<Reshape, Transpose>();
         reader = sole_reader_of(output_of(reader->node)))
      for (int& axis : axes) {
        const std::optional<int> after = axis_after(*reader->node, axis);
        if (!after) return {};
        axis = *after;
      }
    if (reader == nullptr || !is_function(*reader->node->op, Fn::add)) return {};
    const Var& addend = reader->node->operands[1 - reader->operand];
    if (made_by<Broadcast>(addend) == nullptr || sole_reader_of(addend) == nullptr) return {};
    return varying_axes(addend) == axes ? addend : Var();
  }

  // The layer that is added to each use of this one, and to nothing else. Null if there is none.
  const Layer* bias_of(const Layer& layer, ValueMap<const Layer*>& bias_at) {
    const auto bias_for = [&](const Use& use) {
      const Var addend = addend_of(use);
      return is_set(addend) ? bias_at[addend] : nullptr;
    };
    const Layer* bias = bias_for(layer.uses[0]);
    const bool goes_with_each =
        bias != nullptr && bias->uses.size() == layer.uses.size() &&
        std::ranges::all_of(layer.uses, [&](const Use& use) { return bias_for(use) == bias; }) &&
        std::ranges::none_of(bias->uses, &Use::is_transposed);
    return goes_with_each ? bias : nullptr;
  }

  const Var& outputs_;
  const Vars& parameters_;
  ValueMap<std::vector<Reader>> readers_;
};

}  // namespace

Var Layer::matrix_of(const Vars& vector) const {
  if (!bias) return weight_matrix(vector[weight]);
  return concatenate({weight_matrix(vector[weight]), bias_column(vector[*bias])}, 2);
}

std::vector<Layer> layers_in(const Var& outputs, const Vars& parameters) {
  return Search(outputs, parameters).layers();
}

std::vector<std::size_t> parameters_outside(const std::vector<Layer>& layers, std::size_t parameters) {
  std::vector<bool> is_inside(parameters);
  for (const Layer& layer : layers) is_inside[layer.weight] = is_inside[layer.bias.value_or(layer.weight)] = true;
  std::vector<std::size_t> outside;
  for (std::size_t i = 0; i < parameters; ++i)
    if (!is_inside[i]) outside.push_back(i);
  return outside;
}

Backward::Backward(const Var& outputs, const Var& seed, const Vars& parameters, const std::vector<Layer>& layers) {
  Vars wrt = parameters;
  for (const Layer& layer : layers)
    for (const Use& use : layer.uses) wrt.push_back(use.output);
  gradients = lop(outputs, wrt, seed, Disconnected::zero);
  std::size_t next = parameters.size();
  for (const Layer& layer : layers) {
    std::vector<Sides>& of_layer = sides.emplace_back();
    for (const Use& use : layer.uses) {
      const Var gradient = use.rows_of(gradients[next++]);
      const Var one = ones(with_item(use.inputs.shape(), 1, 1), use.inputs.dtype());
      const Var inputs = layer.bias ? concatenate({use.inputs, one}, 1) : use.inputs;
      of_layer.push_back(use.is_transposed ? Sides{inputs, gradient} : Sides{gradient, inputs});
    }
  }
  gradients.resize(parameters.size());
}

}  // namespace tenon::curvature
