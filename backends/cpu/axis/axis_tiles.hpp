// How the kernels of along_axis.hpp cut their array into pieces. A line is all the elements along the axis at one
// outer and one inner index.
//
// Any array is seen as [outer, length, inner], and cut into tiles that fit in a core's cache. There are three cuts:
//
//     groups    Short lines share a tile.    [10000, 8, 1]      tiles of 64 lines
//     chunks    A long line is split.        [1, 2^20, 1]       16 tiles of 65,536 rows
//     strips    Wide rows are split.         [1, 256, 4096]     8 tiles of 512 columns
//
// A chunk gives only a partial result for each line. That goes to a slot, and the kernel then merges the slots.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/axis/along_axis.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/dtypes.hpp"

namespace tenon::cpu {

// A block [groups, rows, columns] of [outer, length, inner]. With several groups, it is contiguous.
struct Tile {
  static constexpr std::int64_t max_lines = 1024, max_groups = 64;

  std::int64_t groups, rows, columns;
  std::int64_t stride;     // From one row to the next.
  std::int64_t first_row;  // Along the axis.
  std::int64_t offset;     // Of its first element.
  std::int64_t line;       // Of its first line, in an array [outer, inner].
  std::int64_t slot;       // The same in an array [outer, chunks, inner] of partial results.

  std::int64_t lines() const { return groups * columns; }
  std::int64_t elements() const { return lines() * rows; }
};

// One value for each line of a tile.
template <class T>
using PerLine = std::array<T, Tile::max_lines>;

// Tiles that fit in a core's cache, chosen by shape alone.
class Tiling {
 public:
  enum class LongLines : std::uint8_t { whole, in_chunks };
  static constexpr std::int64_t max_chunk_rows = tuning::axis::chunk_elements;

  // `task_elements` is how many elements are worth a thread.
  Tiling(const AxisShape& shape, LongLines long_lines, std::int64_t task_elements)
      : shape_(shape), task_elements_(task_elements), rows_(std::max<std::int64_t>(shape.length, 1)) {
    if (long_lines == LongLines::in_chunks)
      rows_ = even_piece(rows_, std::max(tuning::axis::chunk_elements / shape.inner, tuning::axis::least_chunk_rows));
    chunks_ = std::max<std::int64_t>(ceil_div(shape.length, rows_), 1);
    // Narrow strips defeat prefetching, so they are only as narrow as the cache and the threads need.
    const std::int64_t strips_for_threads = ceil_div(tuning::axis::tiles_for_threads, shape.outer * chunks_);
    const std::int64_t widest_for_threads = std::max(shape.inner / strips_for_threads, task_elements / rows_);
    const std::int64_t widest_for_cache =
        std::max(tuning::axis::cached_tile_elements / rows_, tuning::axis::narrowest_strip_for_cache);
    const std::int64_t widest = std::min(widest_for_threads, widest_for_cache), unit = tuning::axis::narrowest_strip;
    columns_ = even_piece(shape.inner, std::clamp(widest - widest % unit, unit, Tile::max_lines));
    strips_ = ceil_div(shape.inner, columns_);
    if (chunks_ == 1 && strips_ == 1)
      groups_ = std::clamp<std::int64_t>(tuning::axis::l1_elements / (rows_ * columns_), 1,
                                         std::min(Tile::max_groups, Tile::max_lines / columns_));
  }

  std::int64_t chunks() const { return chunks_; }
  bool has_contiguous_tiles() const { return strips_ == 1; }
  std::int64_t slots() const { return shape_.outer * chunks_ * shape_.inner; }
  std::int64_t count() const { return ceil_div(shape_.outer, groups_) * chunks_ * strips_; }
  std::int64_t tile_elements() const { return groups_ * rows_ * columns_; }

  Tile operator[](std::int64_t index) const {
    const std::int64_t column = index % strips_ * columns_, chunk = index / strips_ % chunks_;
    const std::int64_t group = index / strips_ / chunks_ * groups_, row = chunk * rows_;
    return {.groups = std::min(groups_, shape_.outer - group),
            .rows = std::min(rows_, shape_.length - row),
            .columns = std::min(columns_, shape_.inner - column),
            .stride = shape_.inner,
            .first_row = row,
            .offset = (group * shape_.length + row) * shape_.inner + column,
            .line = group * shape_.inner + column,
            .slot = (group * chunks_ + chunk) * shape_.inner + column};
  }

  // Runs body(first tile, last tile, the worker's scratch) over all tiles.
  void for_ranges(const Workers& workers, FunctionRef<void(std::int64_t, std::int64_t, std::byte*)> body) const {
    const std::int64_t elements = std::max(tile_elements(), tuning::axis::line_cost * groups_);
    parallel_ranges(workers, count(), elements * elements_per_task / task_elements_, body);
  }

  void for_each(const Workers& workers, FunctionRef<void(const Tile&)> body) const {
    for_ranges(workers, [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t index = first; index < last; ++index) body((*this)[index]);
    });
  }

 private:
  static constexpr std::int64_t widest_vector = 16;  // Of f32, on AVX-512.

  // The size of the fewest near-equal pieces of about `limit` or less. Pieces hold whole vectors.
  static std::int64_t even_piece(std::int64_t size, std::int64_t limit) {
    return std::min(size, round_up(ceil_div(size, ceil_div(size, limit)), widest_vector));
  }

  AxisShape shape_;
  std::int64_t task_elements_;
  std::int64_t rows_, columns_ = 1, groups_ = 1;
  std::int64_t chunks_ = 1, strips_ = 1;
};

template <Combine How, class T>
constexpr T identity_of() {
  using Limits = std::numeric_limits<T>;
  if constexpr (How == Combine::sum || How == Combine::prod) {
    return How == Combine::prod;
  } else if constexpr (Limits::has_infinity) {
    return How == Combine::min ? Limits::infinity() : -Limits::infinity();
  } else {
    return How == Combine::min ? Limits::max() : Limits::min();
  }
}

template <Combine How, class T>
T combined(T a, T b) {
  if constexpr (How == Combine::max || How == Combine::min) {
    return (How == Combine::max ? a >= b : a <= b) || std::isnan(a) ? a : b;
  } else if constexpr (How == Combine::logaddexp) {
    // Equal infinities have no difference.
    return std::max(a, b) + std::log1p(a == b ? T{1} : std::exp(-std::abs(a - b)));
  } else if constexpr (std::integral<T>) {
    const auto left = static_cast<std::uint64_t>(a), right = static_cast<std::uint64_t>(b);
    return static_cast<T>(How == Combine::sum ? left + right : left * right);
  } else {
    return How == Combine::sum ? a + b : a * b;
  }
}

// Calls f.operator()<How>() for sum, prod, max or min.
template <class F>
auto with_combine(Combine combine, const F& f) {
  if (combine == Combine::sum) return f.template operator()<Combine::sum>();
  if (combine == Combine::prod) return f.template operator()<Combine::prod>();
  if (combine == Combine::max) return f.template operator()<Combine::max>();
  return f.template operator()<Combine::min>();
}

// Calls f with a zero of the type that stores a dtype that is no float. Booleans order as their bytes do.
template <class F>
auto with_integer_type(DType dtype, const F& f) {
  if (dtype == i64) return f(std::int64_t{});
  return dtype == i32 ? f(std::int32_t{}) : f(std::uint8_t{});
}

}  // namespace tenon::cpu
