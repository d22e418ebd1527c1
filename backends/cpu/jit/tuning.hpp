// The numbers that steer the loops of machine code. They were timed on an AMD EPYC (Zen 3) with AVX2.
#pragma once

#include <cstdint>

namespace tenon::cpu::jit::tuning {

// Two multiply-add units with a latency of four cycles want eight chains, and the processor overlaps two steps itself.
inline constexpr int most_interleaved = 4;
inline constexpr std::int64_t longest_step = 16 * std::int64_t{most_interleaved};

// Long steps multiply the time that making the code takes, which only large grids repay.
inline constexpr double least_points = 2048;
inline constexpr std::int64_t most_repeated_cost = 512;
// Of all the interleaved vectors. The loop should stay in the cache of decoded instructions.
inline constexpr int most_instructions = 1024;

}  // namespace tenon::cpu::jit::tuning
