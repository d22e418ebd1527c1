// Runs the optimiser and its debugger on a graph from a file.
#include <fmt/core.h>
#include <tenon/tenon.hpp>

#include <CLI/CLI.hpp>
#include <fstream>
#include <iostream>

#include "arguments.hpp"

using namespace tenon;

namespace {

enum Exit { success, fault_found, bad_usage, bad_input, call_failed };

constexpr const char* epilogue = R"(Examples:
  tenon-opt model.tenon --size batch=32                    print the optimised graph
  tenon-opt model.tenon --passes fold,stabilise --diff     show what each of two passes changes
  tenon-opt model.tenon --size batch=32 --kernels          print the kernel IR
  tenon-opt model.tenon --data batch.npz --run             print the results
  tenon-opt model.tenon --data batch.npz --rule mine.tenon --reduce small
  tenon-opt small --bisect                                 run that reproducer
  tenon-opt model.tenon --why-not softplus --value loss
  tenon-opt model.tenon --data x.npy y.npy --profile --report report.html

Exit status: 0 all is well; 1 a culprit, or a NaN or an infinity, was found; 2 the command line is wrong;
3 a file cannot be read or written, or does not fit the graph; 4 the call failed.)";

struct Options {
  std::string input, output, reduce_into, report, chrome_trace, why_not, value;
  std::vector<std::string> passes, disable, rules, data, sizes;
  bool list_rules = false, list_passes = false, print_after_all = false, diff = false, trace = false, stats = false;
  bool dot = false, sources = false, as_written = false, run = false, check_finite = false, measure = false;
  bool bisect = false, profile = false, kernels = false, interpret = false;

  bool calls() const {
    return run || bisect || profile || check_finite || !(output + reduce_into + chrome_trace).empty();
  }
  bool prints_graph() const {
    return !calls() && !print_after_all && !diff && !trace && !stats && !kernels && report.empty() && why_not.empty();
  }
};

void declare(CLI::App& app, Options& options) {
  app.footer(epilogue);
  app.add_option("graph", options.input,
                 "Graph text, a saved function, a reproducer's directory, or - for standard input");
  app.add_flag("--list-rules", options.list_rules, "List the built-in rules");
  app.add_flag("--list-passes", options.list_passes, "List the built-in passes");

  const auto list = [&](const char* name, std::vector<std::string>& items, const char* help, const char* kind) {
    return app.add_option(name, items, help)->type_name(kind)->allow_extra_args(false);
  };
  app.option_defaults()->group("Choosing");
  CLI::Option* passes =
      list("-p,--passes", options.passes, "Run only these passes, in this order", "A,B")->delimiter(',');
  list("--disable", options.disable, "Leave out these passes or rules", "A,B")->delimiter(',');
  list("--rule", options.rules, "Add a rule: graph text that returns `from` and `to`", "FILE");
  CLI::Option* sizes =
      list("--size", options.sizes, "Give a named extent, where there is no data", "NAME=N")->delimiter(',');
  app.add_option("--data", options.data, ".npz or safetensors by name, .npy in order, or NAME=FILE")
      ->type_name("FILE")
      ->excludes(sizes);
  app.add_flag("--measure", options.measure, "Choose between plans by timing them");
  app.add_flag("--interpret", options.interpret, "Interpret the kernels, and make no machine code");

  app.option_defaults()->group("Looking");
  app.add_flag("--as-written", options.as_written, "Print the graph before any pass")->excludes(passes);
  app.add_flag("--print-after-all", options.print_after_all, "Print the graph after each pass");
  app.add_flag("--diff", options.diff, "Print what each pass changes");
  app.add_flag("--trace", options.trace, "Print each firing");
  app.add_flag("--stats", options.stats, "Print the time and the node counts of each pass");
  app.add_flag("--kernels", options.kernels, "Print the kernels, and their code in the kernel IR")->excludes(passes);
  app.add_flag("--sources", options.sources, "Say which line made each node");
  app.add_flag("--dot", options.dot, "Print graphs for Graphviz");
  CLI::Option* value =
      app.add_option("--value", options.value, "The value that --why-not asks about; the default is the first output")
          ->type_name("NAME");
  value->needs(
      app.add_option("--why-not", options.why_not, "Say why a rule did not fire")->type_name("RULE")->excludes(passes));

  app.option_defaults()->group("Running");
  for (CLI::Option* option :
       {app.add_flag("--run", options.run, "Print the results"),
        app.add_option("-o,--output", options.output, "Save the results, as .npz or safetensors")->type_name("FILE"),
        app.add_flag("--check-finite", options.check_finite, "Stop at the first NaN or infinity"),
        app.add_flag("--bisect", options.bisect, "Find the first firing that makes the results wrong"),
        app.add_option("--reduce", options.reduce_into, "Bisect, then write a small reproducer")->type_name("DIR"),
        app.add_flag("--profile", options.profile, "Print the time of each kernel"),
        app.add_option("--chrome-trace", options.chrome_trace, "Write those times for chrome://tracing")
            ->type_name("FILE"),
        app.add_option("--report", options.report, "Write an HTML report")->type_name("FILE")})
    option->excludes(passes);
}

// The graph, its arguments and its options, as the command line gives them.
Reproducer job_from(const Options& options) {
  Reproducer job;
  const bool is_reproducer = std::filesystem::is_directory(options.input);
  if (is_reproducer) {
    job = load_reproducer(options.input);
  } else if (options.input == "-") {
    job.graph = parse_graph(std::string(std::istreambuf_iterator<char>(std::cin), {}), {.file = "<stdin>"});
  } else {
    job.graph = load_graph(options.input);
  }
  if (!options.data.empty() || (options.calls() && !is_reproducer)) {
    job.arguments = opt::arguments_from_files(job.graph, options.data);
  } else if (!is_reproducer && !options.as_written) {
    job.arguments = opt::arguments_from_sizes(job.graph, options.sizes);
  }
  for (const std::string& file : options.rules) job.options.rules.push_back(load_rule(file));
  job.options.disable.insert(job.options.disable.end(), options.disable.begin(), options.disable.end());
  job.options.updates = job.graph.updates;
  job.options.check_finite = options.check_finite;
  job.options.measure = options.measure;
  job.options.machine_code = !options.interpret;
  return job;
}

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
  if (options.as_written) {
    print(job.graph, options);
    return success;
  }
  const Function function = compile(job.graph.inputs, job.graph.outputs, job.options, {nullptr, 0});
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
    CLI::App app("Runs Tenon's optimiser and its debugger on a graph.", "tenon-opt");
    declare(app, options);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? success : bad_usage;
    }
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
