// Random graphs whose values are large enough to run in blocks, against the same graphs unoptimised.
#include <gtest/gtest.h>

#include <cstdlib>
#include <limits>
#include <random>

#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

// Every value has rank 3, with each extent either its own or 1, so any two can meet.
class LargeGraph {
 public:
  explicit LargeGraph(int seed) : random_(static_cast<unsigned>(seed)), seed_(100 * seed) {
    const std::vector<Extents> shapes{{3, 330, 330}, {2, 301, 521}, {70, 70, 60}, {400, 250, 3}, {6, 1000, 48}};
    full_ = shapes[below(shapes.size())];
    for (std::size_t without = 0; without < 3; ++without) values_.push_back(leaf(without));
    values_.push_back(values_[0] * values_[1] + values_[2]);
    for (std::size_t steps = 3 + below(9); steps > 0; --steps) values_.push_back(next());
  }

  Vars outputs() {
    Vars results{sum(values_.back(), axis(), keepdims), mean(square(pick()))};
    if (below(3) == 0) results.push_back(pick());
    const Var cost = mean(sin(results[0] / 30)) + results[1];
    const std::size_t order = below(4);
    if (order == 0) return results;
    return order < 3 ? grad(cost, leaves_, Disconnected::zero) : hvp(cost, leaves_, leaves_, Disconnected::zero);
  }

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  int axis() { return static_cast<int>(below(3)); }
  const Var& pick() { return values_[values_.size() - 1 - below(std::min<std::size_t>(values_.size(), 4))]; }
  Var whole() { return broadcast_to(pick(), full_); }
  Var leaf(const Extents& shape) { return leaves_.emplace_back(noisy(shape, ++seed_)); }
  Var leaf(std::size_t without) {
    Extents shape = full_;
    shape[without] = 1;
    return leaf(shape);
  }

  Var hidden(double value) {
    const Var behind = expand_dims(arange(full_[1]), 1) - arange(full_[2]);
    return where(below(2) == 0 ? behind >= 0 : abs(behind) < 90, whole(), value);
  }

  Var next() {
    const Var x = pick();
    switch (below(16)) {
      case 0: return tanh(x);
      case 1: return x * pick();
      case 2: return x - pick();
      case 3: return x + leaf(below(3));
      case 4: return x - mean(x, axis(), keepdims);
      case 5: return x * mean(square(pick()), {0, 2}, keepdims);
      case 6: return sin(x) - logsumexp(x, axis(), keepdims) / 8;
      case 7: return 20 * softmax(x, axis());
      case 8: return cumsum(x, axis()) / 30;
      case 9: return 20 * softmax(hidden(-std::numeric_limits<double>::infinity()));
      case 10: return hidden(0);
      case 11: return matmul(leaf({full_[0], full_[1], 5}), leaf({full_[0], 5, full_[2]})) * x;
      case 12: return matmul(matmul(whole(), leaf({full_[2], 4})) / 30, leaf({4, full_[2]}));
      case 13: return reshape(softmax(reshape(whole(), {-1, full_[2]})), full_) * 20;
      case 14: return full_[1] == full_[2] ? x + swapaxes(pick(), 1, 2) : x + flip(pick(), axis());
      default: {
        const Var rows = fed(labels({full_[0] * full_[1]}, 9, ++seed_)), table = leaf({9, full_[2]});
        return reshape((add_at(table, {rows}, reshape(whole(), {-1, full_[2]})) / 300)[rows], full_) + x;
      }
    }
  }

  std::mt19937 random_;
  int seed_;
  Extents full_;
  Vars leaves_, values_;
};

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

TEST(RandomGraphs, OfLargeValuesKeepTheirResultsInBlocks) {
  const int first = setting("TENON_RANDOM_SEED", 1), count = setting("TENON_RANDOM_GRAPHS", 60);
  int in_blocks = 0;
  for (int seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(seed);
    const Vars outputs = LargeGraph(seed).outputs();
    const Planned planned(outputs);
    in_blocks += planned.count("fused_blocks") > 0 ? 1 : 0;
    const Tensors found = planned.run(), plain = values_of(outputs, {.optimize = Optimize::none});
    for (std::size_t i = 0; i < found.size(); ++i) {
      // Derivatives of means are tiny, so they are compared at their own scale. Some are 0 but for rounding.
      const Var scale = amax(abs(fed(plain[i]))) + 1e-5;
      expect_close(value_of(fed(found[i]) / scale), value_of(fed(plain[i]) / scale), 1e-7);
    }
  }
  EXPECT_GT(in_blocks, count / 3);
}

}  // namespace
}  // namespace tenon::testing
