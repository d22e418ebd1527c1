#include "formats/onnx/import/folding.hpp"

#include <numeric>

#include "core/strides.hpp"
#include "graph/evaluator.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/unrolling.hpp"

namespace tenon::onnx {
namespace {

// Larger values are not looked at, which keeps a walk out of the model's real work.
constexpr std::int64_t most_numbers = 4096;
// Enough for the padding of any shape.
constexpr std::int64_t most_symbols = 2 * max_rank;

std::optional<std::int64_t> small_count(const Shape& shape) {
  const auto is_short = [](const Dim& dim) { return dim.known() && extent_of(dim) <= most_numbers; };
  if (!std::ranges::all_of(shape, is_short) || count_of(extents_of(shape)) > most_numbers) return std::nullopt;
  return count_of(extents_of(shape));
}

bool names_extents(const OpPtr& op) {
  bool found = false;
  with_extents(op, [&](const Dim& dim) {
    found = true;
    return dim;
  });
  return found;
}

ExactList elements_in(const Tensor& tensor) {
  ExactList elements;
  if (is_float(tensor.dtype())) {
    for (const double number : tensor.to_vector<double>()) elements.push_back(exact_from(number));
  } else {
    for (const std::int64_t number : tensor.to_vector<std::int64_t>()) elements.emplace_back(Exact{number});
  }
  return elements;
}

std::optional<Tensor> tensor_from(const ExactList& elements, const Type& type) {
  Extents numbers;
  for (const std::optional<Exact>& element : elements) {
    if (!element || element->denominator != 1 || !element->numerator.known()) return std::nullopt;
    numbers.push_back(extent_of(element->numerator));
  }
  return Tensor::from(numbers, extents_of(type.shape)).astype(type.dtype);
}

// How many of its first operands an op only moves elements of. Any others are positions.
std::size_t moved_operands_of(const Node& node) {
  if (node.op->traits().view || node.op->is<Concatenate>()) return node.operands.size();
  if (const auto* scatter = node.op->as<Scatter>()) return scatter->adds ? 0 : 2;
  return node.op->is<Gather>() ? 1 : 0;
}

std::optional<Exact> element_of(const Node& node, const ExactList& operands) {
  if (const auto* apply = node.op->as<Apply>())
    return exactly(apply->fn, node.operands[0].dtype(), operands.front(), operands.back());
  if (const auto* cast = node.op->as<Cast>()) return exact_cast(operands[0], cast->dtype);
  const std::optional<Exact>& condition = operands[0];
  if (!condition || !condition->numerator.known()) return std::nullopt;
  return condition->numerator != 0 ? operands[1] : operands[2];
}

}  // namespace

std::optional<Tensor> Folder::tensor(const Var& value) { return knowledge_of(value).tensor; }

std::optional<Shape> Folder::extents(const Var& value) {
  const Knowledge& knowledge = knowledge_of(value);
  const ExactList elements = knowledge.tensor ? elements_in(*knowledge.tensor) : knowledge.elements;
  if (small_count(value.shape()) != std::ssize(elements)) return std::nullopt;
  Shape extents;
  for (const std::optional<Exact>& element : elements) {
    if (!element || element->denominator != 1 || holds_data(element->numerator)) return std::nullopt;
    extents.push_back(element->numerator);
  }
  return extents;
}

const Folder::Knowledge& Folder::knowledge_of(const Var& value) {
  const auto needs_no_work = [&](const Var& var) { return known_[var].is_examined || !small_count(var.shape()); };
  for (const NodePtr& node : topological_order({value}, needs_no_work)) examine(node);
  return known_[value];
}

void Folder::examine(const NodePtr& node) {
  const std::optional<Tensors> results = evaluated(node);
  for (std::size_t i = 0; i < node->types.size(); ++i) {
    const Var value = output_of(node, i);
    Knowledge& knowledge = known_[value];
    knowledge.is_examined = true;
    if (results) knowledge.tensor = (*results)[i];
    const std::int64_t count = small_count(value.shape()).value_or(most_numbers);
    if (count > most_symbols) continue;

    knowledge.elements = results ? elements_in((*results)[i]) : symbolic_elements(node);
    knowledge.elements.resize(static_cast<std::size_t>(count));
    if (!results) knowledge.tensor = tensor_from(knowledge.elements, type_of(value));
    for (std::size_t element = 0; element < knowledge.elements.size() && value.dtype() == i64; ++element)
      if (!knowledge.elements[element]) knowledge.elements[element] = datum(id_of(value), element);
  }
}

std::optional<Tensors> Folder::evaluated(const NodePtr& node) {
  const bool is_given = node->op->is<Input>() || (node->op->is<Shared>() && weights_ == Weights::unknown);
  const bool is_small =
      std::ranges::all_of(node->types, [](const Type& type) { return small_count(type.shape).has_value(); });
  if (is_given || !is_small || runs_bodies(*node) || names_extents(node->op)) return std::nullopt;
  Tensors operands;
  for (const Var& operand : node->operands) {
    const std::optional<Tensor>& tensor = known_[operand].tensor;
    if (!tensor) return std::nullopt;
    operands.push_back(*tensor);
  }
  return Evaluator().reference_results(*node, operands);
}

// Empty if nothing is known.
ExactList Folder::symbolic_elements(const NodePtr& node) {
  const auto count = static_cast<std::size_t>(small_count(node->types[0].shape).value_or(0));
  if (const auto* uniform = node->op->as<Full>()) {
    const auto* extent = std::get_if<Dim>(&uniform->value);
    return extent != nullptr ? ExactList(count, exact_cast(Exact{*extent}, uniform->dtype)) : ExactList();
  }
  const auto is_listed = [&](const Var& var) { return small_count(var.shape()) == std::ssize(known_[var].elements); };
  if (!std::ranges::all_of(node->operands, is_listed)) return {};
  if (const std::size_t moved = moved_operands_of(*node); moved > 0) return rearranged(node, moved);

  ExactList elements;
  if (const auto* reduce = node->op->as<Reduce>(); reduce != nullptr && count == 1) {
    for (const std::optional<Exact>& term : known_[node->operands[0]].elements)
      elements = {elements.empty() ? term
                                   : exactly(function_for(reduce->combine), node->types[0].dtype, elements[0], term)};
  } else if (node->op->is<Apply>() || node->op->is<Cast>() || node->op->is<Where>()) {
    for (std::size_t i = 0; i < count; ++i) {
      ExactList operands;
      for (const Var& operand : node->operands) operands.push_back(known_[operand].elements[i]);
      elements.push_back(element_of(*node, operands));
    }
  }
  return elements;
}

// Runs the op on serial numbers in place of elements, to see where each goes.
ExactList Folder::rearranged(const NodePtr& node, std::size_t moved_operands) {
  if (names_extents(node->op)) return {};
  ExactList pool;
  Tensors arguments;
  Vars stand_ins;
  for (const Var& operand : node->operands) {
    const Knowledge& knowledge = known_[operand];
    if (arguments.size() < moved_operands) {
      Extents serials(knowledge.elements.size());
      std::iota(serials.begin(), serials.end(), std::ssize(pool));
      pool.insert(pool.end(), knowledge.elements.begin(), knowledge.elements.end());
      arguments.push_back(Tensor::from(serials, extents_of(operand.shape())));
    } else if (knowledge.tensor) {
      arguments.push_back(*knowledge.tensor);
    } else {
      return {};
    }
    stand_ins.push_back(placeholder({i64, operand.shape()}));
  }
  ExactList elements;
  const Tensor serials = Evaluator().reference_results(*remake_node(*node, stand_ins), arguments)[0];
  for (const std::size_t serial : serials.to_vector<std::size_t>()) elements.push_back(pool.at(serial));
  return elements;
}

}  // namespace tenon::onnx
