// Runs the optimiser and its debugger on a graph from a file, and writes it as C or ONNX.
#include <fmt/core.h>
#include <tenon/tenon.hpp>

#include <fstream>
#include <iostream>

#include "job.hpp"
#include "onnx_files.hpp"

using namespace tenon;
using namespace tenon::opt;

namespace {

void print(const Graph& graph, const Options& options) {
  std::cout << (options.dot ? to_dot(graph) : to_text(graph, {.sources = options.sources}));
}

void show_passes(const std::vector<PassTrace>& passes, const Options& options) {
  for (std::size_t i = 0; i < passes.size(); ++i) {
    const PassTrace& pass = passes[i];
    if (options.stats || options.print_after_all || ((options.diff || options.trace) && !pass.firings.empty()))
      std::cout << fmt::format("# {:<13} {:5} -> {:5} nodes {:5} firings {:8.3f} ms\n", pass.name, pass.nodes_before,
                               pass.nodes_after, pass.firings.size(), pass.seconds * 1e3);
    for (const Firing& firing : options.trace ? pass.firings : std::vector<Firing>()) std::cout << firing << '\n';
    if (options.diff && !pass.firings.empty()) std::cout << diff(passes[i - 1].graph, pass.graph);
    if (options.print_after_all) print(pass.graph, options);
  }
  if (options.prints_graph()) print(passes.back().graph, options);
}

Var value_named(const Graph& graph, const std::string& name) {
  Vars roots = graph.outputs;
  for (const Update& update : graph.updates) roots.push_back(update.value);
  Vars handles = roots;
  for (const Var& value : all_values(roots))
    for (const Var& operand : value.operands()) handles.push_back(operand);
  for (const Var& handle : handles)
    if (name.empty() || handle.name() == name) return handle;
  throw GraphError(fmt::format("no value is called \"{}\"; to ask about a numbered one, give it a name", name));
}

void run(const Function& function, const Reproducer& job, const Options& options) {
  const Tensors results = function(job.arguments);
  NamedTensors named;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::string& own = job.graph.outputs[i].name();
    const std::string name = own.empty() || named.contains(own) ? fmt::format("arr_{}", i) : own;
    named[name] = results[i];
    if (options.run) std::cout << name << " = " << results[i] << '\n';
  }
  if (!options.output.empty()) save(options.output, named);
}

Exit hunt(const Function& function, const Tensors& arguments, const Options& options) {
  const std::optional<Firing> culprit = bisect(function, arguments);
  if (!culprit) {
    std::cout << "no culprit: the results are right to within rounding\n";
    return success;
  }
  std::cout << *culprit << '\n';
  if (const auto small = options.reduce_into.empty() ? std::nullopt : reduce(function, arguments)) {
    save_reproducer(options.reduce_into, *small);
    std::cout << "# reduced, in " << options.reduce_into << '\n' << to_text(small->graph);
  }
  return fault_found;
}

void time_kernels(const Function& function, const Tensors& arguments, const Options& options) {
  const Profile times = profile(function, arguments);
  if (options.profile) std::cout << times;
  if (!options.chrome_trace.empty() && !(std::ofstream(options.chrome_trace) << times.chrome_trace() << std::flush))
    throw FileError(options.chrome_trace + ": it cannot be written");
}

// `failure` is kept at what an error would mean just then.
Exit work(const Options& options, Exit& failure) {
  for (const RuleInfo& rule : options.list_rules ? list_rules() : std::vector<RuleInfo>())
    std::cout << fmt::format("{:<26} {:<13} {:<12} {}\n", rule.name, rule.pass, rule.accuracy, rule.summary);
  for (const std::string& pass : options.list_passes ? list_passes() : std::vector<std::string>())
    std::cout << pass << '\n';
  if (options.list_rules || options.list_passes) return success;
  if (options.input.empty()) throw Error("name a graph; see --help");

  const Reproducer job = job_from(options);
  if (options.as_written) print(job.graph, options);
  if (!options.plans() && !options.emits()) return success;
  const Function function = compile(job.graph.inputs, job.graph.outputs, job.options, {nullptr, 0});
  if (!options.onnx_file.empty()) write_onnx(options.onnx_file, function);
  if (!options.c_file.empty()) save_c(options.c_file, function, {.arguments = job.arguments});
  if (!options.plans()) return success;

  show_passes(trace_passes(function, job.arguments, options.passes), options);
  if (options.kernels) std::cout << function.kernel_text(job.arguments);
  if (!options.why_not.empty())
    std::cout << why_not(function, job.arguments, options.why_not, value_named(job.graph, options.value)) << '\n';

  failure = call_failed;
  if (!options.report.empty()) save_report(options.report, function, job.arguments);
  if (options.profile || !options.chrome_trace.empty()) time_kernels(function, job.arguments, options);
  const Exit verdict =
      options.bisect || !options.reduce_into.empty() ? hunt(function, job.arguments, options) : success;
  // Last, since it changes the state.
  if (options.run || options.check_finite || !options.output.empty()) run(function, job, options);
  return verdict;
}

template <class... Kinds>
bool is_any(const std::exception& error) {
  return ((dynamic_cast<const Kinds*>(&error) != nullptr) || ...);
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  Exit failure = bad_usage;
  try {
    if (const std::optional<Exit> status = parse(argc, argv, options)) return *status;
    const Exit verdict = work(options, failure);
    if (!std::cout.flush()) throw FileError("the output cannot be written");
    return verdict;
  } catch (const std::exception& error) {
    std::cerr << "tenon-opt: " << error.what() << '\n';
    if (options.check_finite && is_any<NumericError>(error)) return fault_found;
    return is_any<FileError>(error) || (failure == bad_usage && is_any<ShapeError, TypeError, LimitError>(error))
               ? bad_input
               : failure;
  }
}
