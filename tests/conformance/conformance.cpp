// Holds Tenon's values and derivatives against JAX's in float64.
// usage: conformance [--quick | --c COMPILER] [--every N [--from K]] [GROUP ...]
// TENON_DEVICE picks the device. --quick checks only y and Hv, in f32, optimised. --every takes each Nth case.
// --c saves each case as C, and checks that instead. COMPILER is a command with its flags.
//
// A case is an expression y of up to four inputs. With cost = sum(w * (y + 1/2)^2) and tangents v,
// it checks y, grad, R-op, Hv, the gradient of v'Hv and a vmap of y, in f64 and f32, with the
// optimiser off and on. Each result is stored as its norm and two random projections.
// Each optimised graph must also get no culprit from `bisect`, and have text that parses back.
#include <tenon/tenon.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "conformance/cases.hpp"
#include "support/c_library.hpp"
#include "support/noise.hpp"

using namespace tenon;
using namespace tenon::conformance;

namespace {

Fingerprint fingerprint(const Tensors& results) {
  std::vector<double> all;
  for (const Tensor& result : results)
    for (const double value : result.to_vector<double>()) all.push_back(value);
  const auto first = noise_values({std::ssize(all)}, 91), second = noise_values({std::ssize(all)}, 92);
  Fingerprint sums{};
  for (std::size_t i = 0; i < all.size(); ++i)
    sums = {sums[0] + all[i] * all[i], sums[1] + all[i] * first[i], sums[2] + all[i] * second[i]};
  return {std::sqrt(sums[0]), sums[1], sums[2]};
}

void check_debugger(const Function& function, const Tensors& arguments) {
  if (const std::optional<Firing> culprit = bisect(function, arguments))
    throw Error("bisect blames " + culprit->rule + ": " + culprit->reason);
  for (const Graph& graph : {graph_of(function), trace_passes(function, arguments).back().graph})
    if (const std::string text = to_text(graph); to_text(parse_graph(text)) != text)
      throw Error("the text changes when parsed");
}

Tensors evaluate(const Case& test, std::string_view check, DType dtype, Optimize optimize, bool debugs) {
  Feeder feed;
  const Vars outputs = outputs_for(test, check, dtype, feed);
  const Function function = compile(feed.inputs, outputs, {.optimize = optimize});
  if (debugs) check_debugger(function, feed.arguments);
  return function(feed.arguments);
}

// Empty if there is none.
std::string difference(const Tensors& results, const Fingerprint& want, DType dtype) {
  const Fingerprint got = fingerprint(results);
  const double tolerance = (dtype == f64 ? 1e-9 : 2e-4) * (want[0] + 1);
  for (std::size_t j = 0; j < got.size(); ++j)
    if (!(std::abs(got[j] - want[j]) <= tolerance))
      return "got " + std::to_string(got[j]) + ", want " + std::to_string(want[j]);
  return {};
}

// The reason for the case's first failure, or nothing.
std::string failure(const Case& test, bool quick) {
  for (const Optimize optimize : {Optimize::none, Optimize::full})
    for (const DType dtype : {f64, f32})
      for (std::size_t i = 0; i < checks.size(); ++i) {
        if (quick && !(optimize == Optimize::full && dtype == f32 && (i == 0 || i == 3))) continue;
        const std::string where = std::string(checks[i]) + (dtype == f64 ? ", f64" : ", f32") +
                                  (optimize == Optimize::full ? ", optimised: " : ", unoptimised: ");
        try {
          const Tensors results = evaluate(test, checks[i], dtype, optimize, !quick && optimize == Optimize::full);
          if (const std::string reason = difference(results, test.expected[i], dtype); !reason.empty())
            return where + reason;
        } catch (const Error& error) {
          return where + error.what();
        }
      }
  return {};
}

// The same for each case, through C. The six checks are the outputs of one function, and all those are one library.
std::vector<std::string> failures_in_c(const std::vector<const Case*>& cases, const std::string& compiler) {
  struct Saved {
    std::size_t test;
    DType dtype;
    Feeder feed = {};
    std::vector<std::ptrdiff_t> starts = {0};  // Of each check's outputs.
  };
  testing::CLibrary library;
  std::vector<Saved> functions;
  for (std::size_t test = 0; test < cases.size(); ++test)
    for (const auto& [dtype, optimize] :
         {std::pair(f64, Optimize::none), {f32, Optimize::none}, {f64, Optimize::full}, {f32, Optimize::full}}) {
      Saved& saved = functions.emplace_back(Saved{test, dtype});
      Vars outputs;
      for (const char* check : checks) {
        for (const Var& output : outputs_for(*cases[test], check, dtype, saved.feed)) outputs.push_back(output);
        saved.starts.push_back(std::ssize(outputs));
      }
      library.add(compile(saved.feed.inputs, outputs, {.optimize = optimize}));
    }
  library.build(compiler);

  std::vector<std::string> reasons(cases.size());
  for (std::size_t number = 0; number < functions.size(); ++number) {
    const auto& [test, dtype, feed, starts] = functions[number];
    testing::CLibrary::Call call = library.prepare(number, feed.arguments);
    if (const int status = call.run(); status != 0) reasons[test] = "it returned " + std::to_string(status);
    for (std::size_t i = 0; i < checks.size() && reasons[test].empty(); ++i) {
      const Tensors results(call.results.begin() + starts[i], call.results.begin() + starts[i + 1]);
      if (const std::string reason = difference(results, cases[test]->expected[i], dtype); !reason.empty())
        reasons[test] = checks[i] + std::string(dtype == f64 ? ", f64: " : ", f32: ") + reason;
    }
  }
  return reasons;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string_view> groups(argv + 1, argv + argc);
  const bool quick = std::erase(groups, "--quick") > 0;
  const auto take = [&](std::string_view name, std::string value) {
    const auto flag = std::ranges::find(groups, name);
    if (groups.end() - flag < 2) return value;
    value = flag[1];
    groups.erase(flag, flag + 2);
    return value;
  };
  const int every = std::max(std::stoi(take("--every", "1")), 1), from = std::max(std::stoi(take("--from", "0")), 0);
  const std::string c_compiler = take("--c", "");
  const std::vector<Case> cases = all_cases();
  for (const std::string_view group : groups)
    if (std::ranges::find(cases, group, &Case::group) == cases.end())
      throw Error("there is no group " + std::string(group));

  std::vector<const Case*> chosen;
  for (const Case& test : cases)
    if ((groups.empty() || std::ranges::count(groups, test.group) > 0) && (&test - cases.data()) % every == from)
      chosen.push_back(&test);
  const std::vector<std::string> in_c =
      c_compiler.empty() ? std::vector<std::string>() : failures_in_c(chosen, c_compiler);

  int passed = 0, failed = 0;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const Case& test = *chosen[i];
    const std::string reason = c_compiler.empty() ? failure(test, quick) : in_c[i];
    ++(reason.empty() ? passed : failed);
    if (!reason.empty()) std::printf("FAIL %s: %s\n     %s\n", test.group, test.source, reason.c_str());
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "conformance: %s\n", error.what());
  return 1;
}
