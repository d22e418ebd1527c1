#include "arguments.hpp"

#include <fmt/core.h>
#include <tenon/tenon.hpp>

#include <algorithm>
#include <deque>
#include <sstream>

namespace tenon::opt {
namespace {

bool holds_names(const std::filesystem::path& path) {
  return has_extension(path, ".npz") || has_extension(path, ".safetensors");
}

}  // namespace

bool has_extension(const std::filesystem::path& path, std::string_view extension) {
  if (path.extension() == ".gz") return has_extension(path.stem(), extension);
  return std::ranges::equal(path.extension().string(), extension, {},
                            [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
}

Tensors arguments_from_files(const Graph& graph, const std::vector<std::string>& files) {
  NamedTensors named;
  std::deque<Tensor> unnamed;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    if (!named.emplace(name, tensor).second) throw FileError(fmt::format("the data has \"{}\" twice", name));
  };
  for (const std::string& file : files) {
    const std::size_t equals = file.find('=');
    if (equals != std::string::npos && !std::filesystem::exists(file)) {
      add(file.substr(0, equals), load(file.substr(equals + 1)));
    } else if (holds_names(file)) {
      NamedTensors all = load_named(file);
      for (int i = 0; const auto next = all.extract(fmt::format("arr_{}", i)); ++i) unnamed.push_back(next.mapped());
      for (const auto& [name, tensor] : all) add(name, tensor);
    } else {
      unnamed.push_back(load(file));
    }
  }

  Tensors arguments;
  for (const Var& input : graph.inputs) {
    const auto found = named.extract(input.name());
    if (!found && unnamed.empty())
      throw FileError(
          fmt::format("the data has nothing for input {} \"{}\"; see --data", arguments.size(), input.name()));
    arguments.push_back(found ? found.mapped() : unnamed.front());
    if (!found) unnamed.pop_front();
  }
  for (const Var& variable : compile(graph.inputs, graph.outputs, {.updates = graph.updates}, {nullptr, 0}).state())
    if (const auto found = named.extract(variable.name())) variable.set_value(found.mapped());
  if (!named.empty())
    throw FileError(fmt::format("the data has \"{}\", but the graph has no input or shared variable of that name",
                                named.begin()->first));
  if (!unnamed.empty())
    throw FileError(fmt::format("the data has {} more arrays than the graph has inputs", unnamed.size()));
  return arguments;
}

Tensors arguments_from_sizes(const Graph& graph, const NamedSizes& sizes) {
  Tensors arguments;
  for (const Shape& shape : shapes_at(sizes, graph.inputs)) {
    const Var& input = graph.inputs[arguments.size()];
    Extents extents;
    for (const Dim& extent : shape) {
      if (!extent.known()) {
        std::ostringstream message;
        message << "the extent " << extent << " needs --size or --data: input " << arguments.size() << " \""
                << input.name() << "\" has the shape " << shape;
        throw Error(message.str());
      }
      extents.push_back(extent.known().value_or(0));
    }
    arguments.push_back(Tensor::zeros(extents, input.dtype()));
  }
  return arguments;
}

}  // namespace tenon::opt
