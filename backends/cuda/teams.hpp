// How many threads share a row, and how they lie. device/kernels.cuh has the other half.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "core/dtypes.hpp"

namespace tenon::cuda {

struct Teams {
  std::int64_t lanes, per_block;
  bool strided;  // Neighbouring threads take neighbouring rows, and not neighbouring elements of a row.

  // A short row takes part of a warp and a long one a block, so that each thread has about eight elements.
  // Side by side, rows are split only as far as it takes to fill the GPU.
  static Teams for_rows(std::int64_t rows, std::int64_t length, bool strided) {
    constexpr std::int64_t warp = 32, most_threads = 1024, least_threads = 128, enough_threads = 1 << 18;
    const auto at_least = [](std::int64_t count, std::int64_t most) {
      return static_cast<std::int64_t>(
          std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most))));
    };
    if (strided) {
      const std::int64_t across = at_least(rows, warp);
      const std::int64_t lanes =
          at_least(std::max(std::min(length / 8, enough_threads / rows), std::min<std::int64_t>(length / 32, 8)),
                   most_threads / across);
      return {lanes, std::max(across, least_threads / lanes), true};
    }
    const std::int64_t lanes = at_least(std::max(ceil_div(length, 8), std::min<std::int64_t>(length, 8)), most_threads);
    return {lanes, std::max<std::int64_t>(least_threads / lanes, 1), false};
  }

  int threads() const { return static_cast<int>(lanes * per_block); }
  std::string declaration() const {
    return fmt::format("using Team = TeamOf<{}, {}, {}>;\n", lanes, per_block, strided);
  }
};

}  // namespace tenon::cuda
