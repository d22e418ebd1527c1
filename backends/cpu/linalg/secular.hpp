// The equation that joins two halves in a divide and conquer, for poles that ascend and weights that add up to 1:
//
//     1 / rho + sum of weights[i] / (poles[i] - x) = 0
//
// One root lies after each pole.
#pragma once

#include <cmath>

#include "backends/cpu/linalg/blocks.hpp"

namespace tenon::cpu::linalg {

struct SecularEquation {
  const EigenRoutines& routines;
  const double *poles, *weights;
  std::int64_t count;
  double rho;

  // A root is held as its offset from the nearer pole, so that its distance from that keeps every digit.
  struct Root {
    double origin, offset;
    double distance_of(double pole) const { return (pole - origin) - offset; }
  };

  // Each step fits a constant and the two neighbouring poles to the value and the slopes. One that leaves the bracket
  // is replaced by bisection.
  Root root_after(std::int64_t i) const {
    constexpr int most_steps = 256;
    constexpr double epsilon = std::numeric_limits<double>::epsilon();
    const std::int64_t next = i + 1;
    const bool is_last = next == count;
    double low = 0, high = is_last ? 2 * rho : poles[next] - poles[i];
    Root x{poles[i], high / 2};
    for (int step = 0; step < most_steps; ++step) {
      const PoleSum left = routines.pole_sum(poles, weights, next, x.origin, x.offset);
      const PoleSum right = routines.pole_sum(poles + next, weights + next, count - next, x.origin, x.offset);
      const double value = 1 / rho + left.value + right.value, slope = left.slope + right.slope;
      if (step == 0 && value < 0 && !is_last) x = {poles[next], -x.offset}, high = 0;
      if (std::abs(value) <= epsilon * (1 / rho + 2 * (right.value - left.value) + std::abs(x.offset) * slope)) break;
      (value < 0 ? low : high) = x.offset;

      const double before = x.distance_of(poles[i]), after = is_last ? 0 : x.distance_of(poles[next]);
      // The move solves  c m^2 - a m + b = 0.
      const double c = value - before * left.slope - after * right.slope;
      const double a = (before + after) * value - before * after * slope, b = before * after * value;
      const double root = std::sqrt(std::abs(a * a - 4 * b * c));
      double moved = x.offset + (is_last ? a / c : a <= 0 ? (a - root) / (2 * c) : 2 * b / (a + root));
      if (!(low < moved && moved < high)) moved = (low + high) / 2;
      if (moved == low || moved == high) break;
      x.offset = moved;
    }
    return x;
  }

  // Finds every root. Then `exact`, which may be `weights`, gets rho times the weights for which those roots have no
  // error. As Gu and Eisenstat showed, vectors made from those are orthogonal.
  void solve(const Workers& workers, Root* roots, double* exact) const {
    parallel_ranges(workers, count, 8 * count, [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t i = first; i < last; ++i) roots[i] = root_after(i);
    });
    parallel_ranges(workers, count, 2 * count, [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t i = first; i < last; ++i) exact[i] = -roots[i].distance_of(poles[i]);
      for (std::int64_t r = 0; r < count; ++r) {
        const auto multiply = [exact, all = poles, root = roots[r], own = poles[r]](std::int64_t from,
                                                                                    std::int64_t to) {
          for (std::int64_t i = from; i < to; ++i) exact[i] *= root.distance_of(all[i]) / (all[i] - own);
        };
        multiply(first, std::min(r, last));
        multiply(std::max(r + 1, first), last);
      }
    });
  }
};

}  // namespace tenon::cpu::linalg
