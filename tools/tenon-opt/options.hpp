// The command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tenon::opt {

enum Exit { success, fault_found, bad_usage, bad_input, call_failed };

struct Options {
  std::string input, output, reduce_into, report, chrome_trace, why_not, value, c_file, onnx_file;
  std::vector<std::string> passes, disable, rules, data, sizes, derivatives, derived_outputs;
  bool list_rules = false, list_passes = false, print_after_all = false, diff = false, trace = false, stats = false;
  bool dot = false, sources = false, as_written = false, run = false, check_finite = false, measure = false;
  bool bisect = false, profile = false, kernels = false, interpret = false;

  bool calls() const {
    return run || bisect || profile || check_finite || !(output + reduce_into + chrome_trace).empty();
  }
  bool shows_plan() const {
    return print_after_all || diff || trace || stats || kernels || !report.empty() || !why_not.empty();
  }
  bool emits() const { return !(c_file + onnx_file).empty(); }
  bool prints_graph() const { return !calls() && !shows_plan() && !emits(); }
  // Whether Tenon's own plan is made, which takes a number for every extent.
  bool plans() const { return !as_written && (calls() || shows_plan() || !emits()); }
};

// A status if that is all there is to do: the help or a complaint has been printed.
std::optional<Exit> parse(int argc, char** argv, Options& options);

}  // namespace tenon::opt
