// The numbers that steer the CPU's routines, matrix products, kernels along an axis, and threads.
//
// How they were found. Those with a cause beside them are sized from it: a cache, or the cost of a fork and join. The
// thresholds and weights are rough, and no record says how each was chosen. The only timings of them are from the
// machine in docs/performance.md: two cores of an Intel Xeon at 2.6 GHz with AVX-512.
//
// To change one, compare `sweeps`, which times each kernel at neighbouring sizes, and `./run bench`. Many decide the
// order of a sum, so the last bits of results may change with them.
#pragma once

#include <chrono>
#include <cstdint>

namespace tenon::cpu::tuning {

// ---- Threads ----

// A fork and join costs about 2 us, so a task should take at least as long as this many cheap element operations.
inline constexpr std::int64_t elements_per_task = 16384;
inline constexpr std::int64_t most_tasks = 256;

namespace crowding {
inline constexpr std::chrono::milliseconds most_savings{20};  // Enough to ride out a single delay.
// After a loss the caller stays alone for this many times as long, so trying the team again costs little of the time.
inline constexpr int alone_per_loss = 16;
inline constexpr std::chrono::milliseconds longest_alone{100};
}  // namespace crowding

// ---- Routines of the kernel IR ----

namespace routines {
// Large enough to hide the cost of calling a loop, and small enough that a dozen tiles stay in L1.
inline constexpr std::int64_t largest_tile = 512;
inline constexpr std::int64_t most_tile_scratch_bytes = 1 << 18;  // A routine with very many arrays gets smaller tiles.
inline constexpr std::int64_t block_elements = 8 * largest_tile;  // What a thread takes at a time.
// So many instructions count as one of the cheap element operations that make up a task.
inline constexpr std::int64_t instructions_per_cost = 6;
// Beyond this, making machine code would delay the first result by more than it is likely to repay.
inline constexpr std::int64_t most_compiled_cost = 16384;
// Starting a kernel takes about 70 ns, which is worth so many scalar instructions. A loop whose unrolled body needs
// fewer than that for each of its kernels becomes one routine.
inline constexpr std::int64_t compiled_work_per_kernel = 200, interpreted_work_per_kernel = 8;
// A few values of this size fit in the L1 and L2 caches, and a kernel's start costs little beside it.
inline constexpr std::int64_t row_block_elements = 8192;
}  // namespace routines

// ---- Matrix products ----

namespace gemm {
// A block of B is half of the smallest L2 cache that usually comes with the instruction set.
inline constexpr std::int64_t block_bytes = 256 << 10, block_bytes_avx512 = 512 << 10;
inline constexpr std::int64_t block_row_bytes = 16384;
// Of one row of A in a tile. The tile's rows must stay in the L1 cache.
inline constexpr std::int64_t depth_bytes = 1600;
inline constexpr std::int64_t most_band_rows = 240;
// Enough of C to be worth an epilogue's start, and little enough to be in cache.
inline constexpr std::int64_t finished_elements = 8192;
inline constexpr std::int64_t prefetched_tiles = 3;  // How far ahead C is fetched.

// B is not packed if it is this compact, or if this few rows of A read it; or more of them, if B fits in a block.
inline constexpr std::int64_t compact_b_bytes = 32 << 10;
inline constexpr std::int64_t few_rows = 24, few_rows_cached = 48;
// Of a B that is read where it lies: few enough for the prefetcher to follow, and for one set of the L1 cache.
inline constexpr std::int64_t streamed_rows = 8;
inline constexpr std::int64_t rows_packed_at_once = 8;  // Also few enough for the prefetcher.
// Columns of A that span more than this overrun the TLB and collide in the cache, so A is packed.
inline constexpr std::int64_t far_a_bytes = 512 << 10;
inline constexpr std::int64_t least_packed_row_units = 4;  // In a band of a packed A.

// Dot products suit r rows, up to the most, at a depth of at least dot_depth_factor * r * (r + 1).
inline constexpr std::int64_t most_dotted_rows = 8, dot_depth_factor = 4;
inline constexpr std::int64_t dotted_elements = 2048;  // Of B, which stay in L1 while every row meets them.
// Rows of C that fill 1 / starved_ratio of a vector or less are worth transposing, from this depth on.
inline constexpr std::int64_t starved_ratio = 4, least_starved_depth = 32;

// A slice of the sum has the greater of these depths, which keeps partial products far smaller than the operands.
inline constexpr std::int64_t slice_depth = 8192, slice_depth_per_side = 128;
inline constexpr std::int64_t slice_unit = 64;
// A sum this deep is at least halved, if C has no more than so many elements for each step of it.
inline constexpr std::int64_t least_halved_depth = 512, small_c_per_depth = 4;

// In vector operations: a product's start; and the rows and depth that stand for loading B and storing C.
inline constexpr double start_cost = 200;
inline constexpr std::int64_t rows_for_loading_b = 4, depth_for_storing_c = 4;
// What a region pays to fetch one of its rows or columns, in elements of its area.
inline constexpr std::int64_t row_fetch_cost = 8, column_fetch_cost = 12;
// With this many matrices and slices for each worker, C is not cut to even out their shares.
inline constexpr std::int64_t ample_items_per_worker = 8;
// A large C is cut into about this many tasks for each worker, of a size beside which packing costs little.
inline constexpr std::int64_t fine_tasks_per_worker = 16, least_fine_region = 96 << 10;
inline constexpr std::int64_t work_per_share = 8;  // In units of elements_per_task.
}  // namespace gemm

namespace grouped {
inline constexpr std::int64_t block_columns = 512, packed_depth = 128;
// With so few rows, packing a matrix costs as much as multiplying by it.
inline constexpr std::int64_t most_unpacked_rows = 8;
inline constexpr std::int64_t rows_per_reading = 8;  // Multiplying this many costs as much as reading the matrix.
}  // namespace grouped

// ---- Along an axis ----

namespace axis {
// A long line is cut into chunks of about this many elements, but no fewer rows.
inline constexpr std::int64_t chunk_elements = 65536, least_chunk_rows = 1024;
// Narrow strips defeat prefetching, so they are only as narrow as the cache and the threads need.
inline constexpr std::int64_t narrowest_strip = 64, narrowest_strip_for_cache = 256;
inline constexpr std::int64_t cached_tile_elements = 4 * chunk_elements, tiles_for_threads = 8;
inline constexpr std::int64_t l1_elements = 2048;  // Short lines are grouped into tiles of this size.
inline constexpr std::int64_t line_cost = 32;      // A line costs about as much as two vectors, however short it is.

// Wide rows are folded a few at a time, so that memory is read in a few streams.
inline constexpr std::int64_t folded_elements = 1024, least_folded_rows = 16;
// Sums of sums round less than one long sum. A run is this many vectors; narrow ones hold 4 elements or fewer.
inline constexpr std::int64_t vectors_per_run = 64, narrow_vectors_per_run = 256;

// How many elements are worth a thread. A reduction only reads, so it takes more than most kernels.
inline constexpr std::int64_t reduce_task = 2 * elements_per_task, softmax_task = elements_per_task / 2;
inline constexpr std::int64_t in_order_task = elements_per_task / 2, logaddexp_task = elements_per_task / 32;

inline constexpr std::int64_t streamed_softmax_bytes = 16 << 20;  // From this size on, an array exceeds the cache.
inline constexpr std::int64_t chunk_merge_cost = 32;
inline constexpr std::int64_t least_packed_sum = 8;  // Running sums of fewer elements are not worth vectors.
// To sum the columns of rows narrower than this, so many rows are added as if they made one.
inline constexpr std::int64_t narrow_row = 16, joined_rows = 64;
}  // namespace axis

namespace sort {
// A radix sort makes one pass for each byte of the key, and needs this many entries for each to beat counting.
inline constexpr std::int64_t radix_entries_per_byte = 16;
inline constexpr std::int64_t selection_ratio = 32;  // A heap is used for this small a part of a line, or less.
inline constexpr std::int64_t read_cost = 4, sort_cost = 32;  // For each element.
}  // namespace sort

}  // namespace tenon::cpu::tuning
