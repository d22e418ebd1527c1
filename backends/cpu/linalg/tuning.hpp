// The numbers that steer linear algebra. They were compared on two cores of an AMD EPYC (Zen 3) with AVX2.
#pragma once

#include <cstdint>

namespace tenon::cpu::tuning::linalg {

// ---- Small matrices, one in each element of a vector ----

// Of a group's operands together, for each lane. Four lanes of this many fill the L1 cache.
inline constexpr std::int64_t most_lane_elements = 1200;
// Tiny matrices come several vectors at a time, up to this many, since a group costs as much to start as to solve.
inline constexpr std::int64_t most_group_vectors = 4, tiny_group_elements = 256;
// Matrices this small are quicker in one lane, with the others idle, than in blocks.
inline constexpr std::int64_t most_lone_size = 6;
// A triangular solve with this many columns fills vectors without interleaving.
inline constexpr std::int64_t least_wide_columns = 12;
// Jacobi's method does several times the work of the others, so it suits only smaller matrices.
inline constexpr std::int64_t most_jacobi_size = 16, most_lone_jacobi_size = 2;

// ---- Precision ----

// Smaller matrices of f32 are widened to f64, which costs them little.
inline constexpr std::int64_t least_f32_size = 33;
// A factorisation in f32 is done again in f64 if so little of a pivot is left after cancellation.
inline constexpr float least_kept_fraction = 1.0F / 1024;

// ---- Where recursion ends ----

inline constexpr std::int64_t scalar_size = 12;    // Done one number at a time.
inline constexpr std::int64_t strip_rows = 64;     // Such a triangle and a strip of its right side share the L1 cache.
inline constexpr std::int64_t panel_columns = 16;  // Of LU. A panel is eliminated a column at a time.
inline constexpr std::int64_t ql_size = 24;        // Tridiagonal matrices above this are divided.
inline constexpr std::int64_t reflectors_at_once = 32;
inline constexpr std::int64_t most_vector_columns = 2;  // So few right sides are solved one by one.

// ---- Products and threads ----

inline constexpr std::int64_t band_rows = 48;        // Of A. A transposed band is packed.
inline constexpr std::int64_t transposed_side = 32;  // Two squares of this side fit in the L1 cache.
// In multiply-adds: about 8 us, against 2 us for a fork and join and as much again to move data between cores.
inline constexpr std::int64_t work_per_task = 160'000;
// A large product is cut finer, so that a quicker worker can take more of it.
inline constexpr std::int64_t work_per_fine_task = 16'000'000, most_tasks_per_worker = 8;
// The strips of a triangle differ in height, so it takes several for each worker to even out.
inline constexpr std::int64_t strips_per_worker = 3;
// From this size each matrix of a stack is shared among the workers. Below it, each worker takes whole ones.
inline constexpr std::int64_t least_shared_size = 300;
// A pass of the reduction to tridiagonal form has a part for so many rows, if it is at least that long.
inline constexpr std::int64_t rows_per_part = 192, most_parts = 8;

}  // namespace tenon::cpu::tuning::linalg
