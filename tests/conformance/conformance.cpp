// Holds Tenon's values and derivatives against JAX's in float64.
// usage: conformance [--quick] [--every N [--from K]] [GROUP ...]
// TENON_DEVICE picks the device. --quick checks only y and Hv, in f32, optimised. --every takes each Nth case.
//
// A case is an expression y of up to four inputs. With cost = sum(w * (y + 1/2)^2) and tangents v,
// it checks y, grad, R-op, Hv, the gradient of v'Hv and a vmap of y, in f64 and f32, with the
// optimiser off and on. Each result is stored as its norm and two random projections.
// Each optimised graph must also get no culprit from `bisect`, and have text that parses back.
#include <tenon/tenon.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

#include "support/noise.hpp"

using namespace tenon;

namespace {

constexpr std::int64_t centred = 0, positive = -1;  // Any other kind is a count of classes.
struct Input {
  Extents shape;
  std::int64_t kind;
};
using Fingerprint = std::array<double, 3>;
constexpr std::array checks{"value", "grad", "rop", "hvp", "third", "vmap"};

struct Case {
  const char* group;
  const char* source;
  Var (*build)(const Vars&);
  std::vector<Input> inputs;
  Extents shape;
  bool real;  // Whether y has the inputs' dtype, and is not integer or boolean.
  std::array<Fingerprint, checks.size()> expected;
};

// Gives a case its source and its builder.
#define BODY(...)                                                              \
  #__VA_ARGS__, [](const Vars& in) -> Var {                                    \
    const auto nth = [&](std::size_t i) { return in[i % in.size()]; };         \
    [[maybe_unused]] const Var a = nth(0), b = nth(1), c = nth(2), d = nth(3); \
    __VA_ARGS__;                                                               \
  }

std::vector<Case> all_cases() {
  return {
#include "cases.inc"
  };
}

// Rounded to f32 first, so that both precisions see the same numbers.
Tensor sample(const Extents& shape, std::int64_t kind, int seed, DType dtype) {
  if (kind > 0) return labels(shape, kind, seed);
  std::vector<double> values = noise_values(shape, seed);
  for (double& value : values) value = static_cast<float>(kind == positive ? 1 + value / 2 : value);
  return Tensor::from(values, shape).astype(dtype);
}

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
  Vars inputs, wrt, tangents;
  Tensors arguments;
  const auto feed = [&](const Tensor& value) {
    arguments.push_back(value);
    return inputs.emplace_back(input("in" + std::to_string(arguments.size()), value.dtype(), value.shape()));
  };
  Vars operands;
  for (int seed = 1; auto [shape, kind] : test.inputs) {
    if (check == "vmap") shape.insert(shape.begin(), 2);
    operands.push_back(feed(sample(shape, kind, seed, dtype)));
    if (kind <= 0) {
      wrt.push_back(operands.back());
      tangents.push_back(feed(sample(shape, centred, seed + 10, dtype)));
    }
    ++seed;
  }
  const auto run = [&](const Vars& outputs) {
    const Function function = compile(inputs, outputs, {.optimize = optimize});
    if (debugs) check_debugger(function, arguments);
    return function(arguments);
  };
  if (check == "vmap") return run(vmap([&](const Vars& in) { return Vars{test.build(in)}; }, operands));

  const Var y = test.build(operands);
  if (y.shape() != test.shape) throw Error("wrong inferred shape");
  if ((y.dtype() == dtype) != test.real) throw Error("wrong dtype");
  if (check == "value") return run({y});

  const auto zero = Disconnected::zero;
  const Var cost = sum(feed(sample(test.shape, centred, 20, dtype)) * square(cast(y, dtype) + 0.5));
  if (check == "grad") return run(grad(cost, wrt, zero));
  if (check == "rop") return run({rop(cast(y, dtype), wrt, tangents, zero)});

  const Vars products = hvp(cost, wrt, tangents, zero);
  if (check == "hvp") return run(products);
  Var curvature = zeros({}, dtype);
  for (std::size_t i = 0; i < wrt.size(); ++i) curvature += sum(products[i] * tangents[i]);
  return run(grad(curvature, wrt, zero));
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
          const Fingerprint got = fingerprint(
                                evaluate(test, checks[i], dtype, optimize, !quick && optimize == Optimize::full)),
                            want = test.expected[i];
          const double tolerance = (dtype == f64 ? 1e-9 : 2e-4) * (want[0] + 1);
          for (std::size_t j = 0; j < got.size(); ++j)
            if (!(std::abs(got[j] - want[j]) <= tolerance))
              return where + "got " + std::to_string(got[j]) + ", want " + std::to_string(want[j]);
        } catch (const Error& error) {
          return where + error.what();
        }
      }
  return {};
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string_view> groups(argv + 1, argv + argc);
  const bool quick = std::erase(groups, "--quick") > 0;
  const auto take_number = [&](std::string_view name, int least) {
    const auto flag = std::ranges::find(groups, name);
    if (groups.end() - flag < 2) return least;
    const int number = std::max(std::stoi(std::string(flag[1])), least);
    groups.erase(flag, flag + 2);
    return number;
  };
  const int every = take_number("--every", 1), from = take_number("--from", 0);
  const std::vector<Case> cases = all_cases();
  for (const std::string_view group : groups)
    if (std::ranges::find(cases, group, &Case::group) == cases.end())
      throw Error("there is no group " + std::string(group));

  int passed = 0, failed = 0;
  for (const Case& test : cases) {
    if (!groups.empty() && std::ranges::find(groups, test.group) == groups.end()) continue;
    if ((&test - cases.data()) % every != from) continue;
    const std::string reason = failure(test, quick);
    ++(reason.empty() ? passed : failed);
    if (!reason.empty()) std::printf("FAIL %s: %s\n     %s\n", test.group, test.source, reason.c_str());
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "conformance: %s\n", error.what());
  return 1;
}
