#include "job.hpp"

#include <tenon/rewrite.hpp>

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

// With numbers, a Jacobian can choose the cheaper of forward and reverse mode. But a model that is to be written keeps
// its names unless --size is given, and one that is read has had its --size already.
bool needs_fixed_graph(const Options& options) {
  const bool has_sizes = !options.sizes.empty() && !has_extension(options.input, ".onnx");
  if (!options.onnx_file.empty()) return has_sizes;
  return !options.derivatives.empty() && (has_sizes || !options.data.empty());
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

  if (!options.data.empty() || (options.calls() && !is_reproducer)) {
    job.arguments = arguments_from_files(job.graph, options.data);
  } else if (!is_reproducer && (options.plans() || !options.c_file.empty())) {
    job.arguments = arguments_from_sizes(job.graph, sizes);
  }
  if (needs_fixed_graph(options)) {
    // A misspelt name would otherwise leave its extent named, with no complaint.
    if (!options.onnx_file.empty()) require_inputs_have(sizes, job.graph.inputs);
    const bool has_data = is_reproducer || !options.data.empty();
    job.graph = graph_at(has_data ? sizes_in(job.arguments, job.graph.inputs) : sizes, job.graph);
  }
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
