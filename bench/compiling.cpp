// How the time from building a graph to its first result grows with the graph, and the time to make a store with its
// parameters. Exits with 1 if either grows too fast. `taylor` gives the first of those times by the order of
// derivative. usage: compiling [FAMILY | store ...]
//        compiling taylor
#include <algorithm>
#include <any>
#include <chrono>
#include <cstdio>

#include "support/large_graphs.hpp"
#include "support/noise.hpp"

using namespace tenon;

namespace {

constexpr double greatest_ratio = 14;
constexpr int rounds = 5;

struct Row {
  std::string name;
  std::vector<int> sizes;
  std::function<std::any(int size)> make;  // What it returns is destroyed after the clock has stopped.
};

double seconds_for(const Row& row, int size) {
  const auto start = std::chrono::steady_clock::now();
  const std::any made = row.make(size);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Ten small ones take about as long as a large one, and the two take turns, so noise falls on both alike.
bool scales(const Row& row, int size) {
  double small = 0, large = 0;
  for (int round = 0; round < rounds; ++round) {
    for (int i = 0; i < 10; ++i) small += seconds_for(row, size) / (10 * rounds);
    large += seconds_for(row, 10 * size) / rounds;
  }
  std::printf("%-9s size %4d takes %5.1f ms, and ten times that size %4.1f times as long\n", row.name.c_str(), size,
              1e3 * small, large / small);
  return large / small <= greatest_ratio;
}

nn::Store store_of(int parameters) {
  nn::Store store;
  for (int layer = 0; layer < parameters / 2; ++layer) const nn::Linear linear(store["layers"][layer], 8, 8);
  return store;
}

Var formula(const Var& x) { return exp(sin(x)) / (1 + x * x); }

Var network(const Var& x) {
  Var y = x;
  for (const std::int64_t inputs : {4, 16, 16})
    y = tanh(dot(shared(noise({16, inputs}, 1)), y) + shared(noise({16}, 2)));
  return sum(y);
}

Var recurrence(const Var& x) {
  const auto step = [](const Vars& c, const Vars& item) { return Step{{tanh(c[0] * item[0] + item[0])}}; };
  return scan(step, {zeros({})}, {x}).carry[0];
}

void time_taylor_mode(const char* name, Var (*f)(const Var&), const Extents& shape) {
  const auto first_result = [&](int order) {
    const Var x = input("x", f32, {shape.begin(), shape.end()}), direction = input("direction", f32, x.shape());
    const Function derivatives = compile({x, direction}, taylor_derivatives(f(x), x, direction, order));
    return std::pair{derivatives, derivatives(noise(shape, 3), noise(shape, 4))};
  };
  const Row row{name, {3, 6, 12, 24}, first_result};
  std::printf("%-10s", name);
  for (const int order : row.sizes) {
    double seconds = 0;
    for (int round = 0; round < rounds; ++round) seconds += seconds_for(row, order) / rounds;
    std::printf("  order %2d takes %5.1f ms", order, 1e3 * seconds);
  }
  std::printf("\n");
}

std::vector<Row> rows_named(const std::vector<std::string>& names) {
  std::vector<Row> all, chosen;
  for (const LargeGraph::Family& family : LargeGraph::families())
    all.push_back({family.name, {10, 100}, [family](int size) { return LargeGraph::compiled(family, size); }});
  all.push_back({"store", {1000}, store_of});
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &Row::name);
    if (found == all.end()) throw Error("there is no row called " + name);
    chosen.push_back(*found);
  }
  return names.empty() ? all : chosen;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 2 && argv[1] == std::string("taylor")) {
    time_taylor_mode("formula", formula, {});
    time_taylor_mode("network", network, {4});
    time_taylor_mode("recurrence", recurrence, {100});
    return 0;
  }
  bool all_scale = true;
  for (const Row& row : rows_named({argv + 1, argv + argc}))
    for (const int size : row.sizes) all_scale = scales(row, size) && all_scale;
  return all_scale ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "compiling: %s\n", error.what());
  return 2;
}
