// The numbers that steer the orthogonal factorisations. They were chosen for an AMD EPYC with AVX2.
#pragma once

#include <cstdint>

namespace tenon::cpu::tuning::orthogonal {

// ---- Small matrices, one in each element of a vector ----

// Jacobi's method does several times the work of the others, so it suits only matrices whose shorter side is small.
inline constexpr std::int64_t most_jacobi_rank = 16, most_jacobi_solve_rank = 6;
// Matrices this small are quicker in one lane, with the others idle, than in blocks.
inline constexpr std::int64_t most_lone_elements = 16;

// ---- Reflectors ----

inline constexpr std::int64_t reflectors_at_once = 32;
inline constexpr std::int64_t panel_columns = 8;  // A panel of QR is reflected a column at a time.
// Fewer vectors than this, or shorter ones, take reflectors one by one, since a block costs more to set up than it
// saves.
inline constexpr std::int64_t least_block_rows = 12, least_block_length = 80;

// ---- Reduction to bidiagonal form ----

// A pass has a part for so many columns, if it is at least that long. Parts take them a group at a time.
inline constexpr std::int64_t columns_per_part = 128, most_parts = 8, group_columns = 8;

}  // namespace tenon::cpu::tuning::orthogonal
