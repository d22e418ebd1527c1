// Looks for cliffs: each kernel at neighbouring and larger sizes, in both float types, on one thread and on two.
// Also times a call of one op.
// usage: sweeps [PART ...], where a part is a kernel's name or `latency`
#include <tenon/tenon.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <set>

#include "support/noise.hpp"

using namespace tenon;

namespace {

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct Case {
  std::vector<Extents> shapes;
  std::int64_t work;  // Floating-point operations of a product; otherwise elements.
  Var (*formula)(const Vars&);
};

struct Sweep {
  const char* name;
  std::int64_t size, large;  // The second is about ten times the work.
  Case (*at)(std::int64_t n);
};

// clang-format off
const std::vector<Sweep>& sweeps() {
  using N = std::int64_t;
  static const std::vector<Sweep> all{
    {"tiny", 32, 70, [](N n) { return Case{{{n, n}, {n, n}}, 2 * n * n * n, [](const Vars& x) { return matmul(x[0], x[1]); }}; }},
    {"layer", 256, 2560, [](N n) { return Case{{{128, 784}, {784, n}, {n}}, n * 2 * 128 * 784, [](const Vars& x) { return relu(matmul(x[0], x[1]) + x[2]); }}; }},
    {"nt", 512, 1100, [](N n) { return Case{{{n, n}, {n, n}}, 2 * n * n * n, [](const Vars& x) { return matmul(x[0], transpose(x[1])); }}; }},
    {"tn", 512, 1100, [](N n) { return Case{{{n, n}, {n, n}}, 2 * n * n * n, [](const Vars& x) { return matmul(transpose(x[0]), x[1]); }}; }},
    {"shallow", 1024, 3200, [](N n) { return Case{{{n, 50}, {50, n}}, 100 * n * n, [](const Vars& x) { return matmul(x[0], x[1]); }}; }},
    {"gemv", 1024, 3200, [](N n) { return Case{{{n}, {n, n}}, 2 * n * n, [](const Vars& x) { return dot(x[0], x[1]); }}; }},
    {"gathered", 512, 1600, [](N n) { return Case{{{8, n, n}, {32, n}}, 64 * n * n, [](const Vars& x) { return einsum("kij,kj->ki", {x[0][mod(arange(32), 8)], x[1]}); }}; }},
    {"conv", 16, 50, [](N n) { return Case{{{32, 16, n, n}, {32, 16, 3, 3}}, n * n * 32 * 32 * 16 * 18, [](const Vars& x) { return conv2d(x[0], x[1], {.padding = 1}); }}; }},
    {"broadcast", 32, 320, [](N n) { return Case{{{1024, n}, {n}, {1024, 1}}, 1024 * n, [](const Vars& x) { return (x[0] + x[1]) * x[2]; }}; }},
    {"softmax", 64, 640, [](N n) { return Case{{{2048, n}}, 2048 * n, [](const Vars& x) { return softmax(x[0]); }}; }},
    {"softmax_strided", 128, 1280, [](N n) { return Case{{{32, 256, n}}, 8192 * n, [](const Vars& x) { return softmax(x[0], 1); }}; }},
    {"layer_norm", 128, 1280, [](N n) { return Case{{{512, n}}, 512 * n, [](const Vars& x) { return nn::layer_norm(x[0]); }}; }},
    {"cumsum", 1 << 20, 10 << 20, [](N n) { return Case{{{n}}, n, [](const Vars& x) { return cumsum(x[0], 0); }}; }},
    {"cumsum_strided", 64, 640, [](N n) { return Case{{{128, 128, n}}, 16384 * n, [](const Vars& x) { return cumsum(x[0], 1); }}; }},
  };
  return all;
}
// clang-format on

// The two thread counts take turns, so that noise falls on both alike.
void print_rates(const Case& test, DType dtype) {
  Tensors arguments, results;
  Vars inputs;
  for (const Extents& shape : test.shapes) {
    arguments.push_back(noise(shape, 1, 1, dtype));
    inputs.push_back(input("x", dtype, shape));
  }
  const Function f = compile(inputs, {test.formula(inputs)});
  std::vector<double> best(2, 1e9);
  for (int turn = 0; turn < 6; ++turn) {
    set_num_threads(1 + turn % 2);
    for (double spent = 0; spent < 0.02;) {
      const double taken = seconds_of([&] { f.run(arguments, results); });
      best[turn % 2 == 0 ? 0 : 1] = std::min(best[turn % 2 == 0 ? 0 : 1], taken);
      spent += taken;
    }
  }
  const double billions = static_cast<double>(test.work) / 1e9;
  std::printf(" %6.1f %6.1f |", billions / best[0], billions / best[1]);
}

void run(const Sweep& sweep) {
  std::printf("%s: billions a second, on one thread and on two\n%9s", sweep.name, "");
  const Extents sizes{sweep.size * 3 / 4 + 1, sweep.size - 1, sweep.size, sweep.size + 1, sweep.large};
  for (const std::int64_t size : sizes) std::printf(" %13lld |", static_cast<long long>(size));
  for (const DType dtype : {f32, f64}) {
    std::printf("\n%9s", dtype == f32 ? "f32" : "f64");
    for (const std::int64_t size : sizes) print_rates(sweep.at(size), dtype);
  }
  std::printf("\n");
}

void time_latency() {
  const Var x = input("x", f32, {4});
  const Function one_op = compile({x}, {-x});
  const Tensors arguments{Tensor::zeros({4})};
  Tensors results;
  const double million_calls = seconds_of([&] {
    for (int i = 0; i < 1'000'000; ++i) one_op.run(arguments, results);
  });
  std::printf("a warm call of one op: %.2f us\n", million_calls);
}

}  // namespace

int main(int argc, char** argv) try {
  std::set<std::string> parts(argv + 1, argv + argc);
  const auto is_wanted = [&](const char* part) { return argc == 1 || parts.erase(part) > 0; };
  if (is_wanted("latency")) time_latency();
  for (const Sweep& sweep : sweeps())
    if (is_wanted(sweep.name)) run(sweep);
  if (!parts.empty()) throw Error("there is no part called " + *parts.begin());
} catch (const std::exception& error) {
  std::fprintf(stderr, "sweeps: %s\n", error.what());
  return 1;
}
