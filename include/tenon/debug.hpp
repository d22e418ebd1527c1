// From a wrong number to the rewrite that caused it. None of these changes a shared variable.
#pragma once

#include <tenon/graph.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon {

/// A built-in rule.
struct RuleInfo {
  std::string name, pass;
  std::string accuracy;  ///< "exact", "rounding" or "stabilising".
  std::string summary;   ///< Its pattern, or what it needs and does.
};
/// The built-in rules, each under the first pass that tries it.
std::vector<RuleInfo> list_rules();
/// The built-in passes, in the order in which they first run.
std::vector<std::string> list_passes();

/// One run of a pass.
struct PassTrace {
  std::string name;
  double seconds = 0;
  std::int64_t nodes_before = 0, nodes_after = 0;  ///< Those of bodies too.
  std::vector<Firing> firings = {};
  Graph graph = {};  ///< As the pass left it.
};
/// The function's passes on these arguments' shapes, or else the named ones in the order given. The first entry,
/// "bind", holds the graph as written, with numbers for its named extents.
std::vector<PassTrace> trace_passes(const Function&, const Tensors& arguments,
                                    const std::vector<std::string>& passes = {});

/// What `why_not` finds.
struct Explanation {
  bool fired = false;
  /// If not, the part of the pattern or the condition that failed.
  std::string reason = {};
  /// The firing after which the rule no longer matched, if it once did.
  std::optional<Firing> destroyed_by = {};
};
/// Prints it as a sentence.
std::ostream& operator<<(std::ostream&, const Explanation&);
/// Why a rule did not rewrite a value of the function's graph.
Explanation why_not(const Function&, const Tensors& arguments, const std::string& rule, const Var& value);

/// The first firing that makes the results or updates wrong on these arguments, beyond what rounding explains, as
/// measured against the unoptimised graph in f64. Its `reason` says what is wrong. If every rewrite is right and a
/// kernel is not, its `rule` is the op, and its `pass` is "machine-code" if the interpreter gets it right, "lowering"
/// if its code in the kernel IR is wrong either way, and otherwise "kernel". If each kernel alone is right too, its
/// `pass` is "plan".
std::optional<Firing> bisect(const Function&, const Tensors& arguments);

/// A small graph that shows a fault. Shared variables have become inputs, and updates outputs.
struct Reproducer {
  Graph graph;
  Tensors arguments;
  CompileOptions options;
  Firing culprit;
};
/// Shrinks the graph and the data for as long as `bisect` blames the same rule. Nothing if it blames none.
std::optional<Reproducer> reduce(const Function&, const Tensors& arguments);

/// Writes a directory for `tenon-opt` or `load_reproducer`. Your own rules and passes are written as patterns, made
/// from what they do to this graph.
void save_reproducer(const std::filesystem::path& directory, const Reproducer&);
/// Runs `bisect` again for the culprit, which is left empty if the fault is gone.
Reproducer load_reproducer(const std::filesystem::path& directory, const std::vector<Primitive>& = {});
/// A pattern from a file of graph text, whose two outputs are `from` and `to`. The first one's name is the rule's.
Rule load_rule(const std::filesystem::path&, const std::vector<Primitive>& = {});

/// One row of a profile.
struct KernelTime {
  std::string kernel;  ///< Its op, and those fused into it.
  std::string types;   ///< Of its results.
  std::string source;
  std::int64_t launches = 0;  ///< In one call: more than one in a loop.
  /// Of all those launches. A loop's own time leaves out its body's. Bytes count each operand and result once.
  double seconds = 0, flops = 0, bytes = 0;
};
/// Where the time of one call went.
struct Profile {
  /// One run of a kernel, by its place in `kernels`.
  struct Launch {
    std::size_t kernel;
    double start, seconds;
  };
  std::vector<KernelTime> kernels;  ///< In the order in which they first run.
  std::vector<Launch> launches;     ///< The first 100,000.
  double seconds = 0;

  /// JSON for chrome://tracing and Perfetto.
  std::string chrome_trace() const;
};
/// A table, with the slowest first.
std::ostream& operator<<(std::ostream&, const Profile&);
/// Makes so many calls, and gives the fastest.
Profile profile(const Function&, const Tensors& arguments, int calls = 10);

/// Writes one HTML file with the passes, the firings, the drawn graph, the kernels, the memory plan and a profile.
void save_report(const std::filesystem::path&, const Function&, const Tensors& arguments);

}  // namespace tenon
#pragma GCC visibility pop
