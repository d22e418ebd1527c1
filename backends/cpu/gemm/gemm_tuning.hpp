// More of the numbers that steer matrix products. These were timed on two cores of an AMD EPYC (Zen 3) with AVX2.
#pragma once

#include <cstdint>
#include <numeric>

#include "core/dtypes.hpp"

namespace tenon::cpu {

namespace tuning::gemm {
// Addresses this far apart share a set of the L1 cache, which holds so many lines.
inline constexpr std::int64_t l1_way_bytes = 4096, l1_ways = 8;
// Columns of A that collide there are packed if this many panels read them.
inline constexpr std::int64_t least_rereads = 4;
// As few_rows, below AVX-512. From 8 rows on, packing took 0.7 to 1 times as long as reading B where it lies.
inline constexpr std::int64_t few_rows_narrow_vectors = 6;
// Workers take whole rows of C if B is this small and each gets this many. The next layer of a network then finds its
// rows in the same worker's cache. With fewer rows, fetching all of B twice costs more than that saves.
inline constexpr std::int64_t shared_b_bytes = 128 << 10, least_own_rows = 16;
// Weights keep their packed form if they are this large, and no more than so many rows read them. Beyond that, packing
// takes under a fiftieth of the time. These were timed on a Zen 4 with AVX-512.
inline constexpr std::int64_t least_kept_bytes = 4096, most_rows_for_keeping = 1024;
// So many blocks of kept weights take the room of one that is packed, since the next is fetched beside the one in use.
inline constexpr std::int64_t kept_blocks_per_block = 4;
}  // namespace tuning::gemm

namespace tuning::grouped {
// Few groups are cut into about this many blocks in all, though not very narrow ones.
inline constexpr std::int64_t least_blocks = 14, narrowest_block = 128;
inline constexpr std::int64_t streamed_block = 1024;  // Where memory sets the pace, longer runs of it come sooner.
inline constexpr std::int64_t band_rows = 72;         // Of a matrix that is being written.
// Matrices that exceed the cache are written past it, if the rows that add to each stay in L1.
inline constexpr std::int64_t streamed_bytes = 16 << 20, most_streamed_depth = 8;
}  // namespace tuning::grouped

inline constexpr std::int64_t cache_line_bytes = 64;

// Whether so many lines at this stride would evict each other from the L1 cache.
constexpr bool collides_in_l1(std::int64_t stride_bytes, std::int64_t lines) {
  const std::int64_t sets = tuning::gemm::l1_way_bytes / std::gcd(stride_bytes, tuning::gemm::l1_way_bytes);
  return lines > sets * tuning::gemm::l1_ways;
}

// A stride for rows of this length that is an odd number of cache lines, so that they spread over all the sets.
template <class T>
constexpr std::int64_t spread_stride(std::int64_t length) {
  constexpr std::int64_t line = cache_line_bytes / std::int64_t{sizeof(T)};
  return (ceil_div(length, line) | 1) * line;
}

}  // namespace tenon::cpu
