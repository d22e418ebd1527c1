#include "options.hpp"

#include <CLI/CLI.hpp>

namespace tenon::opt {
namespace {

constexpr const char* epilogue = R"(Examples:
  tenon-opt model.tenon --size batch=32                    print the optimised graph
  tenon-opt model.tenon --passes fold,stabilise --diff     show what each of two passes changes
  tenon-opt model.tenon --size batch=32 --kernels          print the kernel IR
  tenon-opt model.tenon --data batch.npz --run             print the results
  tenon-opt model.tenon --data batch.npz --rule mine.tenon --reduce small
  tenon-opt small --bisect                                 run that reproducer
  tenon-opt model.tenon --why-not softplus --value loss
  tenon-opt model.tenon --data x.npy y.npy --profile --report report.html
  tenon-opt net.onnx --size batch=1 --derive jacobian:x --derive hessian:x --emit-c net.c
  tenon-opt model.tenon --derive grad:x --emit-onnx slopes.onnx

Exit status: 0 all is well; 1 a culprit, or a NaN or an infinity, was found; 2 the command line is wrong;
3 a file cannot be read or written, or does not fit the graph; 4 the call failed.)";

void declare(CLI::App& app, Options& options) {
  app.footer(epilogue);
  app.add_option("graph", options.input,
                 "Graph text, a saved function, an .onnx model, a reproducer's directory, or - for standard input");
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

  app.option_defaults()->group("Deriving");
  CLI::Option* derive = list("--derive", options.derivatives,
                             "Add grad:X, jacobian:X or hessian:X of the outputs, for the input X", "KIND:X");
  list("--of", options.derived_outputs, "Derive only this output", "NAME")->needs(derive);

  app.option_defaults()->group("Writing");
  app.add_option("--emit-c", options.c_file, "Write it as C99, with a header beside it")
      ->type_name("NAME.c")
      ->excludes(passes);
  app.add_option("--emit-onnx", options.onnx_file, "Write it as ONNX; extents without a --size keep their names")
      ->type_name("FILE")
      ->excludes(passes);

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

}  // namespace

std::optional<Exit> parse(int argc, char** argv, Options& options) {
  CLI::App app("Runs Tenon's optimiser and its debugger on a graph, and writes it as C or ONNX.", "tenon-opt");
  declare(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : bad_usage;
  }
  return std::nullopt;
}

}  // namespace tenon::opt
