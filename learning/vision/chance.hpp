// Random numbers that depend on a seed alone, whatever the standard library.
#pragma once

#include "ops/scalar/scalar_helpers.hpp"

namespace tenon::vision {

class Chance {
 public:
  explicit Chance(std::uint64_t seed) : key_(static_cast<std::int64_t>(seed)) {}

  std::uint64_t bits() { return static_cast<std::uint64_t>(scalar::threefry_of(key_, drawn_++)); }
  // In [low, high).
  double between(double low, double high) { return low + (high - low) * 0x1p-53 * static_cast<double>(bits() >> 11U); }
  // From 0 to `most`, which may be negative.
  std::int64_t up_to(std::int64_t most) {
    const auto size = static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(std::abs(most) + 1));
    return most < 0 ? -size : size;
  }

 private:
  std::int64_t key_, drawn_ = 0;
};

}  // namespace tenon::vision
