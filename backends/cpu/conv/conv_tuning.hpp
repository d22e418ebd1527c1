// The numbers that steer convolutions. Sizes follow from the caches. Cycles are rough: they were set against timings of
// each method on some forty common layers, in f32, on two cores of an AMD EPYC (Zen 3) with AVX2.
#pragma once

#include <cstdint>

namespace tenon::cpu::tuning {

// Patches and blocks are made smaller, if that is what it takes to have this many tasks.
inline constexpr std::int64_t least_conv_tasks = 4;

inline constexpr std::int64_t weights_checked_at_once = 1 << 16;  // Enough to be worth a thread.

namespace filter_sums {
// A slice of the filter's sum must be deep enough to repay the adding up of its partial result.
inline constexpr std::int64_t least_depth = 512, most_slices = 256;
// There are as many slices as give this many tasks, or as keep each sum to this many patches.
inline constexpr std::int64_t ample_tasks = 16;
inline constexpr std::int64_t most_patches = 64;
inline constexpr std::int64_t least_inputs = 16;  // In a block that is cut only to make tasks.
}  // namespace filter_sums

namespace across_positions {
// A patch's footprint and its results each take about this much of the L2 cache. With few channels they stay in L1.
inline constexpr std::int64_t patch_bytes = 160 << 10, plane_bytes = 8 << 10;
inline constexpr std::int64_t least_positions = 64;
inline constexpr double least_shared_products = 1 << 19;  // Fewer than this take less time than waking a thread.
inline constexpr std::int64_t most_inputs = 64, most_outputs = 96;
inline constexpr std::int64_t cached_bytes = 512 << 10;  // Arrays this small may be in L2, and are not prefetched.

// For one vector, unless they say otherwise.
inline constexpr double multiply_add = 0.54, load = 0.7, store = 2, sum_across = 6;
inline constexpr double copy = 3, copy_alternate = 4, copy_element = 1.2;
inline constexpr double plane_start = 10;
// A term of the filter costs this many times one of the response, and a ragged row this many vectors more.
inline constexpr double correlating = 1.1, ragged_row = 0.5;
}  // namespace across_positions

namespace across_channels {
// Of one pixel in a block of inputs or of outputs.
inline constexpr std::int64_t input_bytes = 256, output_bytes = 512;
inline constexpr std::int64_t winograd_input_bytes = 512, winograd_output_bytes = 256;
// A patch's pixels stay in the L2 cache. They may spill from it to spare a filter that does not fit there either.
inline constexpr std::int64_t pixel_bytes = 96 << 10, spilling_pixel_bytes = 256 << 10, large_filter_bytes = 1 << 20;
inline constexpr std::int64_t least_positions = 48;
// A filter that so few patches read is rearranged for each, in cache, and not once in memory.
inline constexpr std::int64_t few_patches = 2;
// Beyond this span or stride, a footprint is mostly gaps.
inline constexpr std::int64_t longest_span = 4096;
// Winograd's method transforms this many tiles at once, so that they stay in cache. The filter's gradient sums over
// the tiles, and needs more of them to repay storing its sums.
inline constexpr std::int64_t tiles_at_once = 24, tiles_summed_at_once = 64;
inline constexpr std::int64_t positions_transposed_at_once = 128;  // Their cache lines stay in L1.

// For one vector, unless they say otherwise.
inline constexpr double multiply_add = 0.53, narrow_multiply_add = 0.65, store = 1.5, update = 2.5;
inline constexpr double transpose = 4, clear = 1, transform = 2.4, transform_filter = 2;
inline constexpr double run_start = 40;
}  // namespace across_channels

// These were set against the depthwise layers of MobileNet, on a Zen 4 with AVX-512 and with AVX2.
namespace depthwise {
inline constexpr std::int64_t patch_bytes = 128 << 10;  // Of pixels and sums, which stay in the L2 cache.
inline constexpr std::int64_t longest_span = 32;        // Beyond this span or stride, a footprint is mostly gaps.

// For one vector, but for the start.
inline constexpr double multiply_add = 0.6, transpose = 4, clear = 1, patch_start = 150;
}  // namespace depthwise

// Pooling takes a band of rows whose image stays in L1.
inline constexpr std::int64_t pooled_elements = 4096, least_pooled_rows = 4;

namespace pointwise {
inline constexpr double multiply_add = 0.53, pack = 6, store = 1.5, matrix_start = 300;
inline constexpr double vectors_for_filter = 0.7;  // Stands for reading the filter again for each image.
}  // namespace pointwise

}  // namespace tenon::cpu::tuning
