// How the time from building a graph to its first result grows with the graph. Exits with 1 if it grows too fast.
// usage: compiling [FAMILY ...]
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "support/large_graphs.hpp"

using namespace tenon;

namespace {

constexpr double greatest_ratio = 14;
constexpr int rounds = 5;

double seconds_for(const LargeGraph::Family& family, int size) {
  const auto start = std::chrono::steady_clock::now();
  const Function step = LargeGraph::compiled(family, size);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Ten small graphs take about as long as a large one, and the two take turns, so noise falls on both alike.
bool scales(const LargeGraph::Family& family, int size) {
  double small = 0, large = 0;
  for (int round = 0; round < rounds; ++round) {
    for (int i = 0; i < 10; ++i) small += seconds_for(family, size) / (10 * rounds);
    large += seconds_for(family, 10 * size) / rounds;
  }
  std::printf("%-9s size %3d takes %5.1f ms, and ten times that size %4.1f times as long\n", family.name, size,
              1e3 * small, large / small);
  return large / small <= greatest_ratio;
}

std::vector<LargeGraph::Family> families_named(const std::vector<std::string>& names) {
  const std::vector<LargeGraph::Family> all = LargeGraph::families();
  std::vector<LargeGraph::Family> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, [](const auto& family) { return std::string(family.name); });
    if (found == all.end()) throw Error("there is no family called " + name);
    chosen.push_back(*found);
  }
  return names.empty() ? all : chosen;
}

}  // namespace

int main(int argc, char** argv) try {
  bool all_scale = true;
  for (const LargeGraph::Family& family : families_named({argv + 1, argv + argc}))
    for (const int size : {10, 100}) all_scale = scales(family, size) && all_scale;
  return all_scale ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "compiling: %s\n", error.what());
  return 2;
}
