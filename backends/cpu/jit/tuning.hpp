// The numbers that steer machine code. They were timed on an AMD EPYC (Zen 3) with AVX2.
#pragma once

#include <cstdint>

namespace tenon::cpu::jit::tuning {

// Two multiply-add units with a latency of four cycles want eight chains, and the processor overlaps two steps itself.
// Four still gain when they spill registers, unless there are rare cases to branch to: digamma then loses a quarter.
inline constexpr int most_interleaved = 4, most_interleaved_with_branches = 2;
inline constexpr std::int64_t longest_step = 16 * std::int64_t{most_interleaved};

// Of AVX-512's 32 registers, so many may hold what is the same all along a row.
inline constexpr unsigned most_loaded_for_row = 6;

// Long steps multiply the time that making the code takes, which only large grids repay.
inline constexpr double least_points = 2048;
inline constexpr std::int64_t most_repeated_cost = 512;
// Of all the interleaved vectors. The loop should stay in the cache of decoded instructions.
inline constexpr int most_instructions = 1024;

// Machine code takes one row at a time, where the interpreter packs short rows into whole vectors. The choice between
// them is made by these times, in tenths of a nanosecond.
namespace short_rows {
inline constexpr std::int64_t longest = 15;  // Longer ones are interleaved.
// Machine code: for a row, and for each vector of it. A polynomial is one chain, so its latency counts.
inline constexpr double row = 35, vector = 5, operation_on_vector = 1, polynomial_on_vector = 45;
// The interpreter: to start an instruction, to copy a row that is not contiguous, and for each 4 bytes of an element.
inline constexpr double start = 150, copied_row = 30, element = 1, operation_on_element = 1, polynomial_on_element = 5;
}  // namespace short_rows

}  // namespace tenon::cpu::jit::tuning
