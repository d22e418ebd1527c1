// How the time from building a graph to its first result grows with the graph, and the time to make a store with its
// parameters. Exits with 1 if either grows too fast.
// usage: compiling [FAMILY | store ...]
#include <algorithm>
#include <any>
#include <chrono>
#include <cstdio>

#include "support/large_graphs.hpp"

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
  bool all_scale = true;
  for (const Row& row : rows_named({argv + 1, argv + argc}))
    for (const int size : row.sizes) all_scale = scales(row, size) && all_scale;
  return all_scale ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "compiling: %s\n", error.what());
  return 2;
}
