#include "arguments.hpp"

#include <fmt/core.h>
#include <tenon/tenon.hpp>

#include <algorithm>
#include <charconv>
#include <deque>

namespace tenon::opt {
namespace {

bool holds_names(std::filesystem::path path) {
  if (path.extension() == ".gz") path = path.stem();
  return has_extension(path, ".npz") || has_extension(path, ".safetensors");
}

}  // namespace

bool has_extension(const std::filesystem::path& path, std::string_view extension) {
  return std::ranges::equal(path.extension().string(), extension, {},
                            [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
}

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
  // An input for each name lets a function of their shapes work out every other extent.
  Vars carriers, extents;
  Tensors carried, arguments;
  for (const auto& [name, extent] : sizes) {
    carriers.push_back(input(name, u8, {name, 0}));
    carried.push_back(Tensor::zeros({extent, 0}, u8));
  }
  for (const Var& input : graph.inputs)
    for (const Dim& dim : input.shape()) extents.push_back(*Operand(dim, {nullptr, 0}));
  Tensors found;
  try {
    found = compile(carriers, extents, {.device = Device::cpu()})(carried);
  } catch (const GraphError& error) {
    const std::string_view cause = error.what();
    throw Error(fmt::format("the extent {} needs --size or --data", cause.substr(cause.rfind("extent ") + 7)));
  }
  auto next = found.begin();
  for (const Var& input : graph.inputs) {
    Extents shape(input.shape().size());
    for (std::int64_t& extent : shape) extent = next++->item<std::int64_t>();
    arguments.push_back(Tensor::zeros(shape, input.dtype()));
  }
  return arguments;
}

}  // namespace tenon::opt
