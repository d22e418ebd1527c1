// The numbers that steer the choice of blocks. They were set by timing the models of `./run bench` on two Zen 3 cores.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tenon::blocks::tuning {

// A smaller value stays in the cores' L2 caches as it is.
inline constexpr double least_large_bytes = 1 << 20;
// A value counts as reduced from one that is this many times as large.
inline constexpr double reduction = 2;

// ---- Blocks, in elements ----

// A few such values fit in the L1 and L2 caches. Products need more, to repay the packing of their operands.
inline constexpr double block = 8 << 10, block_with_products = 32 << 10;
// A region takes in more work only while its block need not grow past the L2 cache, or else the last one.
inline constexpr double largest_cached_block = 64 << 10, largest_block = 1 << 20;
// Fewer blocks than the first are no cut. Fewer than the second are hard for threads to share evenly.
inline constexpr double least_blocks = 4, least_shared_blocks = 16;
// The least that a block has along an axis of a product, along the innermost axis, and along one that a large total
// sums.
inline constexpr std::int64_t product_side = 64, innermost_run = 32, summed_run = 16;
inline constexpr double small_total = 64;
// A factor of a product stays in the L1 cache up to the first of these, and in L2 up to the second.
inline constexpr double tiny_factor = 8 << 10, cached_factor = 128 << 10;
inline constexpr std::int64_t most_product_sides = 4;
// Lane fusion does better with sums and products that are no longer than this.
inline constexpr std::int64_t short_axis = 24;
inline constexpr std::int64_t least_window_extent = 256;

// These bound the time that the pass takes for each node.
inline constexpr std::size_t most_members = 256;
inline constexpr int longest_chain = 48, most_tries = 3;

// ---- Costs, in rough cycles for each element ----

inline constexpr double cheap_op = 0.15, dear_op = 1.5, product_flop = 1.0 / 32;
// Writing a value and reading it again: in the last cache, and from this many bytes on in memory.
inline constexpr double store_cached = 1.5, store_in_memory = 4, cached_bytes = 16 << 20;
// Packing a factor again, or adding to a total again, for each block.
inline constexpr double revisit = 0.4;
// A scatter's slices are cleared, written at random and added up. As a multiple of storing its result.
inline constexpr double passes_over_scatter_slices = 8;
// A value with several users is computed again for each, if that costs no more than this and reads one large value at
// most. It then keeps no more alive than storing it would.
inline constexpr double most_repeated = 2.5;
// No more regions than this compute one value, unless that is nearly free.
inline constexpr int most_copies = 3;
inline constexpr double nearly_free = 1;
// A value of this size, and this many times as large as all that it is made from, is what runs out of memory first. It
// is worth more cycles to avoid: in proportion to its bytes, up to a limit.
inline constexpr double least_blown_up = 1 << 20, blow_up = 8;
inline constexpr double cycles_per_blown_up_byte = 3.0 / (1 << 20), most_repeated_blown_up = 72;

// ---- Slices of totals ----

// There are as many as make this many tasks, unless adding them up costs over this share of the work, or they would
// take more than these bytes.
inline constexpr double enough_tasks = 64, share_for_slices = 0.02, most_slice_bytes = 24 << 20;
inline constexpr int most_slices_added_in_turn = 4;

}  // namespace tenon::blocks::tuning
