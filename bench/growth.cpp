// Whether a call costs what it runs: at a size that is new to its function, in a loop that touches a part of a large
// value, and in a while_loop that stops far short of its bound. Exits with 1 if any costs more than it should.
// usage: growth [ROW ...]
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "support/sized_models.hpp"

using namespace tenon;

namespace {

double microseconds_for(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// Each size is called once as a stranger and then warm, so noise falls on both alike.
bool new_sizes_are_cheap(const SizedModel& model, std::int64_t least, std::int64_t most) {
  constexpr double greatest_ratio = 1.3, allowance = 20;
  std::vector<double> firsts, warm, margins;
  for (int round = 0; round < 5; ++round) {
    const Function function = model.compiled();
    function(model.arguments(least));
    for (std::int64_t size = least + 1; size <= most; size += 1 + least / 16) {
      const Tensors arguments = model.arguments(size);
      firsts.push_back(microseconds_for([&] { function(arguments); }));
      warm.push_back(microseconds_for([&] { function(arguments); }));
      margins.push_back(firsts.back() / (greatest_ratio * warm.back() + allowance));
    }
  }
  std::printf("%-12s sizes %3ld to %3ld: %7.1f us when new and %7.1f warm, which is %.2f of what is allowed\n",
              model.name.c_str(), least, most, median(firsts), median(warm), median(margins));
  return median(margins) <= 1;
}

// A call, as it is at two sizes.
struct Growth {
  std::string name;
  std::int64_t small, large;
  double greatest_ratio;
  std::function<std::function<void()>(std::int64_t size)> call_at;
};

bool keeps_pace(const Growth& row) {
  const std::function<void()> small = row.call_at(row.small), large = row.call_at(row.large);
  std::vector<double> smalls, larges;
  for (int round = 0; round < 15; ++round) {
    small();
    smalls.push_back(microseconds_for(small));
    large();
    larges.push_back(microseconds_for(large));
  }
  const double ratio = median(larges) / median(smalls);
  std::printf("%-12s size %6ld takes %7.1f us, and size %10ld %4.1f times as long\n", row.name.c_str(), row.small,
              median(smalls), row.large, ratio);
  return ratio <= row.greatest_ratio;
}

Var filled_by_scan(const Var& x) {
  const auto step = [](const Vars& carry, const Vars& items) {
    return Step{{set_at(carry[0], {items[1]}, tanh(items[0] + carry[0][items[1] - 1]))}};
  };
  return sum(square(scan(step, {zeros_like(x)}, {x, arange(x.dim(0))}).carry[0]));
}

Var read_by_while(const Var& x) {
  const std::int64_t rows = x.dim(0).known().value_or(0);
  const auto step = [&](const Vars& carry) { return Vars{carry[0] + 1, tanh(carry[1] + x[carry[0]])}; };
  return sum(while_loop([&](const Vars& carry) { return carry[0] < rows; }, step, {zeros({}, i64), x[0]}, rows)[1]);
}

Var filled_unrolled(const Var& x) {
  Var table = x;
  for (int row = 1; row < x.dim(0).known().value_or(0); ++row)
    table = set_at(table, {row}, tanh(table[row - 1] + x[row]));
  return sum(square(table));
}

std::function<void()> derivative_call(Var (*cost_of)(const Var&), int order, const Extents& shape) {
  const Var x = input("x", f32, shape), cost = cost_of(x);
  const Function function = compile({x}, {order == 0 ? cost : order == 1 ? grad(cost, x) : hvp(cost, x, x)});
  return [function, argument = noise(shape, 1)] { function(argument); };
}

// Ten steps, whatever the bound.
std::function<void()> bounded_call(std::int64_t bound) {
  const Var w = input("w", f64, {16, 16});
  const auto step = [&](const Vars& carry) { return Vars{tanh(dot(carry[0], w)), carry[1] + 1}; };
  const Vars last =
      while_loop([](const Vars& carry) { return carry[1] < 10; }, step, {ones({4, 16}, f64), zeros({}, i64)}, bound);
  return [function = compile({w}, {grad(sum(last[0]), w)}), argument = noise({16, 16}, 1, 0.1, f64)] {
    function(argument);
  };
}

// It writes one position of every head, and reads that from the new value.
std::function<void()> cache_call(std::int64_t length) {
  const Var place = input("place", i64, {}), key = input("key", f32, {12, 64});
  const Var cache = shared(Tensor::zeros({12, length, 64})), next = set_at(cache, {Slice{}, place}, key);
  const Function function = compile({place, key}, {sum(next[{Slice{}, place - 1}])}, {.updates = {{cache, next}}});
  return [function, argument = noise({12, 64}, 1)] { function(3, argument); };
}

std::vector<Growth> growths() {
  std::vector<Growth> rows{{"bound", 16, 1'000'000'000, 2, bounded_call}, {"cache", 400, 40'000, 2, cache_call}};
  for (const int order : {0, 1, 2}) {
    const auto add = [&](const std::string& name, Var (*cost_of)(const Var&), std::int64_t steps, std::int64_t width) {
      rows.push_back({name + std::to_string(order), steps, 10 * steps, 20,
                      [=](std::int64_t size) { return derivative_call(cost_of, order, {size, width}); }});
    };
    add("scan", filled_by_scan, 1000, 16);
    add("while", read_by_while, 1000, 16);
    add("unrolled", filled_unrolled, 100, 64);
  }
  return rows;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> names(argv + 1, argv + argc);
  std::size_t rows_run = 0;
  const auto is_chosen = [&](const std::string& name) {
    const bool chosen = names.empty() || std::ranges::count(names, name) > 0;
    rows_run += chosen ? 1 : 0;
    return chosen;
  };
  bool all_hold = true;
  for (const SizedModel& model : SizedModel::all())
    if (is_chosen(model.name))
      for (const std::int64_t least : {5, 17, 65})
        all_hold = new_sizes_are_cheap(model, least, 4 * (least - 1)) && all_hold;
  for (const Growth& row : growths())
    if (is_chosen(row.name)) all_hold = keeps_pace(row) && all_hold;
  if (rows_run < names.size()) throw Error("some of those are not rows; run it with no arguments to see them all");
  return all_hold ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "growth: %s\n", error.what());
  return 2;
}
