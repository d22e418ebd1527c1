#include "formats/onnx/import/model.hpp"

#include <tenon/autodiff.hpp>

#include "formats/errors.hpp"
#include "formats/onnx/bridge.hpp"
#include "formats/onnx/elements.hpp"
#include "formats/onnx/import/importer.hpp"
#include "formats/onnx/import/translations.hpp"
#include "formats/reader.hpp"

namespace tenon::onnx {
namespace {

std::int64_t opset_of(const Model& model) {
  const auto found = model.opsets.find("");
  if (model.opsets.empty()) io::fail("it names no opset, so it is cut short or is not an ONNX model");
  if (found == model.opsets.end()) return newest_opset;
  if (found->second < 1 || found->second > newest_opset)
    io::fail("it uses opset {}, but Tenon knows only those up to {}", found->second, newest_opset);
  return found->second;
}

// An extent that the model leaves unnamed is named after its place: "x_0".
Dim extent_at(const Port& port, std::size_t axis, const StatedExtent& stated, const std::set<std::string>& names) {
  if (const auto* number = std::get_if<std::int64_t>(&stated); number != nullptr && *number >= 0) return *number;
  const auto* given = std::get_if<std::string>(&stated);
  const bool is_named = given != nullptr && *given != "?";
  std::string name = is_named ? *given : fmt::format("{}_{}", port.name, axis);
  if (name.starts_with('\0')) io::fail("the name {} starts with a zero byte", io::excerpt(name));
  while (!is_named && names.contains(name)) name += '_';
  return name;
}

std::set<std::string> stated_names(const Subgraph& graph) {
  std::set<std::string> names;
  for (const Port& port : graph.inputs)
    for (const StatedExtent& extent : port.shape.value_or(std::vector<StatedExtent>()))
      if (const auto* name = std::get_if<std::string>(&extent)) names.insert(*name);
  return names;
}

struct Parameter {
  std::string name;
  std::variant<Type, Unavailable> type;
};

Parameter parameter_for(const Port& port, const std::set<std::string>& names) {
  const std::optional<DType> dtype = dtype_of(port.element);
  if (port.kind != Port::Kind::tensor) return {port.name, Unavailable{"is not a tensor"}};
  if (!dtype) return {port.name, Unavailable{fmt::format("is {}, which Tenon lacks", name_of(port.element))}};
  if (!port.shape) return {port.name, Unavailable{"has no stated rank"}};
  Shape shape;
  for (const StatedExtent& stated : *port.shape) shape.push_back(extent_at(port, shape.size(), stated, names));
  return {port.name, Type{*dtype, shape}};
}

// Old exporters list the initialisers among the inputs too.
std::vector<Parameter> parameters_of(const Subgraph& graph, const OnnxOptions& options) {
  std::set<std::string> initialised, listed;
  for (const StoredTensor& initialiser : graph.initialisers) initialised.insert(initialiser.name);
  const std::set<std::string> names = stated_names(graph);
  std::vector<Parameter> parameters;
  for (const Port& port : graph.inputs) {
    if (!listed.insert(port.name).second) io::fail("it has two inputs called {}", io::excerpt(port.name));
    if (!initialised.contains(port.name) || options.fixed_inputs.contains(port.name))
      parameters.push_back(parameter_for(port, names));
  }
  for (const auto& entry : options.fixed_inputs)
    if (!listed.contains(entry.first)) io::fail("it has no input {} to fix", io::excerpt(entry.first));
  return parameters;
}

// Whether any input had the name.
bool resolve(std::vector<Parameter>& parameters, const std::string& name, const Dim& meaning) {
  bool is_used = false;
  for (Parameter& parameter : parameters) {
    auto* type = std::get_if<Type>(&parameter.type);
    if (type == nullptr) continue;
    for (Dim& extent : type->shape) {
      is_used = is_used || names_in(extent).contains(name);
      extent = with_meanings(extent, {{name, meaning}});
    }
  }
  return is_used;
}

Var fixed_value(const std::string& name, const Type& type, const Tensor& tensor) {
  Var value = constant_of(tensor.to(Device::cpu()));
  for (int axis = 0; axis < value.rank() && value.shape().size() == type.shape.size(); ++axis) {
    for (const std::string& named : names_in(at(type.shape, axis)))
      if (at(type.shape, axis) == Dim(named)) throw NameResolved(named, value.dim(axis));
  }
  require_type(value, type, "the value of the input " + io::excerpt(name));
  return value;
}

// Work in 16-bit floats is done in f32. Only an output is rounded to what its type holds, and derivatives pass through.
Var rounded_to(Element element, const Var& x) {
  if (element != Element::float16 && element != Element::bfloat16) return x;
  const bool is_half = element == Element::float16;
  const Var value = stop_gradient(x);
  const Var spacing = pow(2, maximum(floor(log2(abs(value))) - (is_half ? 10 : 7), is_half ? -24 : -126));
  const Var nearest = round(value / spacing) * spacing;
  const Var correction = where(abs(nearest) > (is_half ? 65504 : 0x1.FEp127), nearest * infinity, nearest - value);
  return x + where(isfinite(value), correction, 0);
}

Vars checked_outputs(const Subgraph& graph, const Values& values, std::vector<std::string>& refusals) {
  Vars outputs;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Port& port = graph.outputs[i];
    if (std::holds_alternative<Unavailable>(values[i])) continue;
    const auto* output = std::get_if<Var>(&values[i]);
    if (output == nullptr) {
      refusals.push_back(fmt::format("the output {} is not a tensor", io::excerpt(port.name)));
    } else if (port.element != Element::undefined && dtype_of(port.element) != output->dtype()) {
      refusals.push_back(fmt::format("the output {} is said to be {}, but its node gives {}", io::excerpt(port.name),
                                     name_of(port.element), name_of(element_of(output->dtype()))));
    } else {
      outputs.push_back(rounded_to(port.element, *output).named(port.name));
    }
  }
  return outputs;
}

Graph attempt(const Model& model, const std::vector<Parameter>& parameters, Importer& importer) {
  const Site site(Origin{"load_onnx"});
  importer.start_walk();
  Graph graph;
  Scope scope{opset_of(model)};
  for (const auto& [name, type] : parameters) {
    const auto fixed = importer.options.fixed_inputs.find(name);
    if (const auto* lacking = std::get_if<Unavailable>(&type)) {
      importer.refusals.push_back(fmt::format("the input {} {}", io::excerpt(name), lacking->cause));
      scope.values[name] = *lacking;
    } else if (fixed != importer.options.fixed_inputs.end()) {
      scope.values[name] = fixed_value(name, std::get<Type>(type), fixed->second).named(name);
    } else {
      const auto& [dtype, shape] = std::get<Type>(type);
      try {
        scope.values[name] = graph.inputs.emplace_back(input(name, dtype, shape));
      } catch (const Error& error) {
        io::fail("the input {} is impossible: {}", io::excerpt(name), error.what());
      }
    }
  }
  graph.outputs = checked_outputs(model.graph, importer.outputs_of(model.graph, std::move(scope)), importer.refusals);
  return graph;
}

// A body that was looked at twice has its lines twice.
[[noreturn]] void fail_with(const std::vector<std::string>& refusals) {
  std::set<std::string_view> seen;
  std::string report;
  for (const std::string& line : refusals)
    if (seen.insert(line).second) report += "\n  " + line;
  if (report.find("not known before a call") != std::string::npos)
    report += "\nload_onnx can fix a symbolic dimension with its option `sizes`, and an input with `fixed_inputs`.";
  io::fail("it cannot be loaded:{}", report);
}

}  // namespace

Graph graph_from(const Model& model, const std::filesystem::path& path, const OnnxOptions& options) {
  std::vector<Parameter> parameters = parameters_of(model.graph, options);
  for (const auto& [name, size] : options.sizes) {
    if (size < 0) io::fail<ShapeError>("the size of {} cannot be {}", io::excerpt(name), size);
    if (!resolve(parameters, name, size)) io::fail("no input has the dimension {}", io::excerpt(name));
  }
  Importer importer(model, path, options);
  // Each new walk has fewer names.
  while (true) {
    try {
      Graph graph = attempt(model, parameters, importer);
      if (importer.resolved.empty()) {
        if (!importer.refusals.empty()) fail_with(importer.refusals);
        return graph;
      }
      importer.resolved.shorten_chains();
      for (Parameter& parameter : parameters)
        if (auto* type = std::get_if<Type>(&parameter.type)) type->shape = importer.resolved.applied_to(type->shape);
    } catch (const NameResolved& resolved) {
      resolve(parameters, resolved.name, resolved.meaning);
    }
  }
}

Graph read_model(const std::filesystem::path& path, const OnnxOptions& options, const Codec& codec) {
  Graph graph;
  io::read_file(path, [&](io::Reader& reader) {
    const std::optional<Model> model = codec.decode_model(reader.read_rest("its bytes"));
    if (!model) io::fail("it is cut short, or is not an ONNX model");
    graph = graph_from(*model, path, options);
  });
  return graph;
}

}  // namespace tenon::onnx
