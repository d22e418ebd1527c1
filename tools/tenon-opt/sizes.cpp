#include "sizes.hpp"

#include <fmt/core.h>
#include <tenon/error.hpp>
#include <tenon/ops.hpp>

#include <charconv>
#include <sstream>

namespace tenon::opt {
namespace {

// No line of this tool is the source of what it builds.
constexpr Location nowhere{nullptr, 0};

// As `outputs_for`, which learns the sizes from an extra input for each.
Vars outputs_at(const NamedSizes& sizes, Graph graph, Vars arguments) {
  for (const auto& [name, size] : sizes) {
    graph.inputs.push_back(input(name, u8, {name}, nowhere));
    arguments.push_back(input(name, u8, {size}, nowhere));
  }
  return outputs_for(graph, arguments, nowhere);
}

}  // namespace

NamedSizes parse_sizes(const std::vector<std::string>& texts) {
  NamedSizes sizes;
  for (const std::string& size : texts) {
    const std::size_t equals = size.rfind('=');
    const char* end = size.data() + size.size();
    std::int64_t extent = -1;
    if (equals == std::string::npos || equals == 0 || std::from_chars(&size[equals + 1], end, extent).ptr != end ||
        extent < 0)
      throw Error(fmt::format("--size takes NAME=NUMBER, not \"{}\"", size));
    if (sizes.emplace(size.substr(0, equals), extent).first->second != extent)
      throw Error(fmt::format("--size gives two numbers for \"{}\"", size.substr(0, equals)));
  }
  return sizes;
}

NamedSizes sizes_in(const Tensors& arguments, const Vars& inputs) {
  NamedSizes sizes;
  for (std::size_t i = 0; i < std::min(inputs.size(), arguments.size()); ++i) {
    const Shape& declared = inputs[i].shape();
    const Extents& given = arguments[i].shape();
    for (std::size_t axis = 0; axis < declared.size() && declared.size() == given.size(); ++axis) {
      const std::string text = (std::ostringstream() << declared[axis]).str();
      if (declared[axis] == Dim(text)) sizes.emplace(text, given[axis]);
    }
  }
  return sizes;
}

void require_inputs_have(const NamedSizes& sizes, const Vars& inputs) {
  for (const auto& size : sizes)
    if (shapes_at({size}, inputs) == shapes_at({}, inputs))
      throw Error(fmt::format("--size: no input has an extent called \"{}\"", size.first));
}

std::vector<Shape> shapes_at(const NamedSizes& sizes, const Vars& inputs) {
  Graph blanks;
  for (const Var& input : inputs) blanks.outputs.push_back(zeros(input.shape(), u8, nowhere));
  std::vector<Shape> shapes;
  for (const Var& blank : outputs_at(sizes, blanks, {})) shapes.push_back(blank.shape());
  return shapes;
}

Graph graph_at(const NamedSizes& sizes, Graph graph) {
  Graph named{graph.inputs, graph.outputs};
  for (const Update& update : graph.updates) named.outputs.push_back(update.value);
  const std::vector<Shape> shapes = shapes_at(sizes, graph.inputs);
  for (std::size_t i = 0; i < shapes.size(); ++i)
    graph.inputs[i] = input(named.inputs[i].name(), named.inputs[i].dtype(), shapes[i], nowhere);

  const Vars results = outputs_at(sizes, named, graph.inputs);
  auto next = results.begin();
  for (Var& output : graph.outputs) output = next++->named(output.name());
  for (Update& update : graph.updates) update.value = *next++;
  return graph;
}

}  // namespace tenon::opt
