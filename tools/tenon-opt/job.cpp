#include "job.hpp"

#include <tenon/rewrite.hpp>

#include <algorithm>
#include <iostream>

#include "arguments.hpp"
#include "derive.hpp"
#include "onnx_files.hpp"

namespace tenon::opt {
namespace {

Graph graph_in(const std::string& file, const NamedSizes& sizes) {
  if (file == "-") return parse_graph(std::string(std::istreambuf_iterator<char>(std::cin), {}), {.file = "<stdin>"});
  return has_extension(file, ".onnx") ? read_onnx(file, sizes) : load_graph(file);
}

bool has_named_extents(const Var& input) {
  return std::ranges::any_of(input.shape(), [](const Dim& extent) { return !extent.known(); });
}

// With numbers, a Jacobian can choose the cheaper of forward and reverse mode. But a model that is to be written keeps
// its names unless --size is given, and one that is read has had its --size already.
bool needs_fixed_graph(const Options& options) {
  const bool has_sizes = !options.sizes.empty() && !has_extension(options.input, ".onnx");
  if (!options.onnx_file.empty()) return has_sizes;
  return !options.derivatives.empty() && (has_sizes || !options.data.empty());
}

// The same graph with the arguments' numbers for its named extents.
Graph with_sizes_of(const Tensors& arguments, Graph graph) {
  Vars roots = graph.outputs;
  for (const Update& update : graph.updates) roots.push_back(update.value);
  const Function function = compile(graph.inputs, roots, {.device = Device::cpu()}, {nullptr, 0});
  // That graph takes the inputs and then the shared variables.
  const Graph bound = trace_passes(function, arguments, {"inline"}).front().graph;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i)
    graph.inputs[i] = input(graph.inputs[i].name(), arguments[i].dtype(), arguments[i].shape(), {nullptr, 0});
  std::vector<std::pair<Var, Var>> sources;
  for (const Vars& values : {graph.inputs, function.state()})
    for (const Var& value : values) sources.emplace_back(bound.inputs[sources.size()], value);

  const Vars fixed = replace(bound.outputs, sources, {nullptr, 0});
  auto next = fixed.begin();
  for (Var& output : graph.outputs) output = next++->named(output.name());
  for (Update& update : graph.updates) update.value = *next++;
  return graph;
}

}  // namespace

Reproducer job_from(const Options& options) {
  const NamedSizes sizes = parse_sizes(options.sizes);
  const bool is_reproducer = std::filesystem::is_directory(options.input);
  Reproducer job;
  if (is_reproducer) {
    job = load_reproducer(options.input);
  } else {
    job.graph = graph_in(options.input, sizes);
  }

  const bool fixes_sizes = needs_fixed_graph(options);
  if (!options.data.empty() || (options.calls() && !is_reproducer)) {
    job.arguments = arguments_from_files(job.graph, options.data);
  } else if (!is_reproducer && (options.plans() || !options.c_file.empty() || fixes_sizes)) {
    job.arguments = arguments_from_sizes(job.graph, sizes);
  }
  if (fixes_sizes && std::ranges::any_of(job.graph.inputs, has_named_extents))
    job.graph = with_sizes_of(job.arguments, job.graph);
  for (const Var& derivative : derivatives_of(job.graph, options.derivatives, options.derived_outputs))
    job.graph.outputs.push_back(derivative);

  for (const std::string& file : options.rules) job.options.rules.push_back(load_rule(file));
  job.options.disable.insert(job.options.disable.end(), options.disable.begin(), options.disable.end());
  job.options.updates = job.graph.updates;
  job.options.check_finite = options.check_finite;
  job.options.measure = options.measure;
  job.options.machine_code = !options.interpret;
  return job;
}

}  // namespace tenon::opt
