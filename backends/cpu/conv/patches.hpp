// What the methods of convolution share: how the work is cut up, and how its parts are finished.
#pragma once

#include <array>
#include <limits>

#include "backends/cpu/conv/conv_tuning.hpp"
#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/gemm/gemm_tiles.hpp"
#include "backends/cpu/parallel.hpp"

namespace tenon::cpu {

inline constexpr double does_not_apply = std::numeric_limits<double>::infinity();

// How much of the padded image the windows of so many neighbouring positions cover. That part is their footprint.
inline std::int64_t reach(const WindowAxis& axis, std::int64_t positions) {
  return (positions - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

// The numbers from `first` up to `end`.
struct Interval {
  std::int64_t first, end;

  std::int64_t size() const { return std::max<std::int64_t>(end - first, 0); }
};

// Those i below `count` for which start + i * stride is in `range`.
inline Interval landing_in(Interval range, std::int64_t start, std::int64_t stride, std::int64_t count) {
  const auto first_from = [&](std::int64_t bound) {
    const std::int64_t distance = std::max<std::int64_t>(bound - start, 0);
    return std::min(count, stride == 1 ? distance : ceil_div(distance, stride));
  };
  return {first_from(range.first), first_from(range.end)};
}

// Every outer offset plus every inner one, in row-major order.
inline Extents all_sums(const Extents& outer, const Extents& inner) {
  Extents sums(outer.size() * inner.size());
  auto next = sums.begin();
  for (const std::int64_t i : outer) {
    for (const std::int64_t j : inner) *next++ = i + j;
  }
  return sums;
}

// A convolution as it is computed. At a stride of 1, the image's gradient is itself a response: that of the given
// response to the filter with its taps reversed, and its inputs and outputs exchanged.
struct ConvPass : ConvShape {
  bool reversed = false;

  static ConvPass for_result(const ConvShape& s, ConvResult result) {
    if (result != ConvResult::image) return {s};
    const auto back = [](const WindowAxis& axis) {
      return WindowAxis{axis.response, axis.taps, axis.image, 1, reach(axis, 1) - 1 - axis.padding, axis.dilation};
    };
    return {{s.dtype, s.batch, s.groups, s.outputs, s.inputs, back(s.height), back(s.width)}, true};
  }

  std::int64_t taps() const { return height.taps * width.taps; }
  std::int64_t image_plane() const { return height.image * width.image; }
  std::int64_t response_plane() const { return height.response * width.response; }

  // Strides of the filter, as it is stored.
  std::int64_t filter_group() const { return outputs * inputs * taps(); }
  std::int64_t filter_output() const { return reversed ? taps() : inputs * taps(); }
  std::int64_t filter_input() const { return reversed ? outputs * taps() : taps(); }

  std::size_t image_operand() const { return reversed ? 1 : 0; }
  std::size_t filter_operand() const { return reversed ? 0 : 1; }
};

inline bool is_strided(const ConvShape& shape) { return shape.height.stride > 1 || shape.width.stride > 1; }

inline bool is_pointwise(const ConvShape& shape) {
  return std::ranges::all_of(std::array{shape.height, shape.width}, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padding == 0;
  });
}

// Cuts an extent into blocks of `step`, of which the last may be smaller.
struct Cut {
  std::int64_t extent, step, count = ceil_div(extent, step);

  static Cut evenly(std::int64_t extent, std::int64_t limit, std::int64_t unit = 1) {
    return {extent, even_step(extent, std::max<std::int64_t>(limit, 1), unit)};
  }
  Interval operator[](std::int64_t i) const { return {i * step, std::min(extent, (i + 1) * step)}; }
};

struct Patch {
  Interval images, rows, columns;
};

// A patch is several whole planes, or whole rows of one, or part of the fewest rows that it can have. So a table of
// offsets for a full patch starts with that for any other.
struct Patches {
  Cut images, rows, columns;

  static Patches of(std::int64_t batch, std::int64_t height, std::int64_t width, std::int64_t most_positions,
                    std::int64_t row_unit, std::int64_t column_unit) {
    const std::int64_t row = round_up(width, column_unit);
    return {Cut::evenly(batch, most_positions / (round_up(height, row_unit) * row)),
            Cut::evenly(height, std::max(most_positions / row, row_unit), row_unit),
            Cut::evenly(width, most_positions / row_unit, column_unit)};
  }
  std::int64_t in_plane() const { return rows.count * columns.count; }
  std::int64_t count() const { return images.count * in_plane(); }
  Patch operator[](std::int64_t i) const {
    return {images[i / in_plane()], rows[i / columns.count % rows.count], columns[i % columns.count]};
  }
};

// The part of a patch that lies in planes of this size.
inline Patch within(const Patch& patch, std::int64_t height, std::int64_t width) {
  const auto clip = [](Interval range, std::int64_t extent) {
    return Interval{std::max<std::int64_t>(range.first, 0), std::min(range.end, extent)};
  };
  return {patch.images, clip(patch.rows, height), clip(patch.columns, width)};
}

inline Patch footprint_of(const Patch& patch, const WindowAxis& y, const WindowAxis& x) {
  const auto covered = [](const WindowAxis& axis, Interval positions) {
    const std::int64_t first = positions.first * axis.stride - axis.padding;
    return Interval{first, first + reach(axis, positions.size())};
  };
  return {patch.images, covered(y, patch.rows), covered(x, patch.columns)};
}

// Runs the epilogue on a rectangle of some channels of one image, whose rows are `width` long.
inline void finish(const GemmEpilogue& epilogue, const Launch& launch, std::int64_t image, Interval channels,
                   Interval rows, Interval columns, std::int64_t width, std::byte* scratch) {
  const std::int64_t joined = columns.size() == width ? rows.size() : 1;
  for (std::int64_t row = rows.first; row < rows.end; row += joined)
    epilogue.run(launch, {image, channels.first, channels.size(), row * width + columns.first, joined * columns.size()},
                 scratch);
}

// The filter's gradient is a sum over all patches. They are cut into slices, each of which sums a filter of its own:
// the first in the result, and the others in shared scratch.
template <class T>
class FilterSums {
 public:
  // `blocks` are the parts of the filter that workers can already share.
  FilterSums(const ConvPass& pass, std::int64_t patches, std::int64_t blocks)
      : size_(pass.groups * pass.filter_group()), patches_(patches) {
    namespace tuned = tuning::filter_sums;
    const std::int64_t wanted = std::max(ceil_div(tuned::ample_tasks, blocks), patches / tuned::most_patches);
    const std::int64_t most = std::min({most_slices(pass), patches, tuned::most_slices});
    slices_ = std::min(wanted, most);
    slices_ = std::max<std::int64_t>(slices_ - slices_ % 2, 1);  // So that two workers get equal shares.
  }

  // If the sum is too short to give enough tasks, the inputs must.
  static std::int64_t most_inputs(const ConvPass& pass, std::int64_t output_blocks) {
    const std::int64_t tasks = std::max<std::int64_t>(most_slices(pass) / 2 * 2, 1) * pass.groups * output_blocks;
    return std::max(ceil_div(pass.inputs, ceil_div(tuning::least_conv_tasks, tasks)),
                    tuning::filter_sums::least_inputs);
  }

  std::int64_t slices() const { return slices_; }
  std::int64_t scratch_bytes() const { return bytes_of<T>((slices_ - 1) * size_); }
  Interval patches_of(std::int64_t slice) const {
    return {patches_ * slice / slices_, patches_ * (slice + 1) / slices_};
  }
  T* filter_of(const Launch& launch, std::int64_t slice) const {
    return slice == 0 ? launch.operand<T>(2) : reinterpret_cast<T*>(launch.scratch) + (slice - 1) * size_;
  }

  void add_up(const Launch& launch, const GemmTiles<T>& tiles) const {
    if (slices_ == 1) return;
    const auto add = [&](std::int64_t first, std::int64_t last, std::byte*) {
      tiles.add({filter_of(launch, 1) + first, size_}, {filter_of(launch, 0) + first, 0}, slices_ - 1, last - first);
    };
    parallel_ranges(launch.workers, size_, ceil_div(slices_, 4), add);
  }

 private:
  // This keeps all the partial sums smaller than the operands.
  static std::int64_t most_slices(const ConvPass& pass) {
    return pass.batch * pass.response_plane() /
           std::max(tuning::filter_sums::least_depth, 2 * std::min(pass.inputs, pass.outputs) * pass.taps());
  }

  std::int64_t size_, patches_, slices_;
};

// Shares out items that take so many cycles in all. A cycle counts as one cheap element operation.
inline void share_items(const Launch& launch, std::int64_t items, double cycles,
                        FunctionRef<void(std::int64_t, std::int64_t, std::byte*)> body) {
  parallel_ranges(launch.workers, items, static_cast<std::int64_t>(std::min(cycles / double(items), 1e9)), body);
}

}  // namespace tenon::cpu
