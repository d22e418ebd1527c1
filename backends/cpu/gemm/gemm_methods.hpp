// The ways in which one worker multiplies one region of C. Each is planned once, for the strides and the largest
// region.
#pragma once

#include <cstdlib>

#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/gemm/gemm_tiles.hpp"
#include "backends/cpu/gemm/gemm_tuning.hpp"
#include "core/function_ref.hpp"

namespace tenon::cpu {

template <class T>
struct GemmRegion {
  std::int64_t rows, columns, depth;
  Matrix<const T> a, b;
  Matrix<T> c;
  bool accumulate;
};

// All the columns of some rows of B, as `TiledProduct::pack_whole` left them.
template <class T>
struct PackedRows {
  const T* data;
  std::int64_t columns;  // In whole panels.
};

// Told of each block of the region as soon as it is complete.
using BlockFinished =
    FunctionRef<void(std::int64_t first_row, std::int64_t rows, std::int64_t first_column, std::int64_t columns)>;

// The general method. It cuts the product so that what is read most often lies in the fastest memory:
//
//     for each block of B             some depth by some columns; it stays in the L2 cache
//       for each band of A's rows     the same depth; a tile's rows of it stay in L1
//         for each tile of C          a few rows by one panel of columns; its sums stay in registers
//
// Packing copies a block of B into panels, so that a tile reads it from consecutive addresses. With panels 2 wide:
//
//     a b c d
//     e f g h    ->    a b e f i j    c d g h k l
//     i j k l
//
// For f32 on AVX-512 a tile is 6 x 64. On one thread, a row-major product of 1000 x 1000 matrices packs B in nine
// blocks of up to 334 x 384, and reads A where it lies, in bands of 24 rows. C's rows must be contiguous.
template <class T>
class TiledProduct {
 public:
  TiledProduct(const GemmTiles<T>& tiles, const GemmShape& shape) : tiles_(tiles) {
    const auto& [dtype, m, n, k, a, b, c, batch, accumulate] = shape;
    // Packing B pays only if it is read many times, and is more scattered than a panel.
    const std::int64_t b_span = k * std::abs(b.row);
    const bool b_is_compact = std::abs(b.row) <= tiles.panel || bytes_of<T>(b_span) <= tuning::gemm::compact_b_bytes;
    const bool b_fits_l2 = b_span <= tiles.block_elements;
    const bool has_wide_vectors = bytes_of<T>(tiles.vector_width) == cache_line_bytes;
    const std::int64_t few_rows = has_wide_vectors ? tuning::gemm::few_rows : tuning::gemm::few_rows_narrow_vectors;
    const bool b_is_rarely_reread = m <= (b_fits_l2 ? tuning::gemm::few_rows_cached : few_rows);
    b_in_place_ = b.column == 1 && (b_is_compact || b_is_rarely_reread);
    // Then memory sets the pace, and the prefetcher can follow only a few rows at once.
    b_streams_ = b_in_place_ && !b_fits_l2 && !b_is_compact && n > 2 * tiles.panel;
    gains_by_keeping_b_ = !(b_in_place_ && b_is_compact) && m <= tuning::gemm::most_rows_for_keeping &&
                          n >= tiles.panel && bytes_of<T>(k * n) >= tuning::gemm::least_kept_bytes;
    depth_step_ = even_step(k, tiles.max_depth);
    strip_ = b_streams_ ? even_step(depth_step_, tuning::gemm::streamed_rows) : depth_step_;
    column_limit_ = std::min(tiles.block_elements / strip_, tuning::gemm::block_row_bytes / bytes_of<T>(1));
    const std::int64_t columns = std::min(n, round_up(column_limit_, tiles.panel));
    const std::int64_t band_rows =
        std::min(ceil_div(tuning::gemm::finished_elements, columns), tuning::gemm::most_band_rows);
    row_step_ = std::min(m, round_up(band_rows, tiles.row_unit));
    b_elements_ = tiles.packed_size(strip_, b_in_place_ ? std::min(n, tiles.panel) : columns);

    // Tiles read A at any strides. But columns that lie far apart overrun the TLB and collide in the cache, and those
    // of a large A arrive from memory sooner if they are read whole.
    const bool a_is_scattered = bytes_of<T>(strip_ * std::abs(a.column)) > tuning::gemm::far_a_bytes;
    const bool a_exceeds_l2 = m * k > 2 * tiles.block_elements;
    const bool a_collides =
        n >= tuning::gemm::least_rereads * tiles.panel && collides_in_l1(bytes_of<T>(a.column), strip_);
    pack_a_ = m > 1 && std::abs(a.column) > 1 && (a_is_scattered || a_exceeds_l2 || a_collides);
    if (pack_a_) row_step_ = std::min(m, std::max(row_step_, tuning::gemm::least_packed_row_units * tiles.row_unit));
    packed_a_column_ = spread_stride<T>(row_step_);
    a_elements_ = pack_a_ ? depth_step_ * packed_a_column_ : 0;
    part_row_ = b_streams_ && (accumulate || k > depth_step_) ? spread_stride<T>(columns) : 0;
    offsets_ = std::vector<std::int64_t>(static_cast<std::size_t>(3 * row_step_ + depth_step_));
    write_multiples(offsets_.data(), row_step_, pack_a_ ? 1 : a.row);
    write_multiples(offsets_.data() + row_step_, row_step_, c.row);
    write_multiples(offsets_.data() + 2 * row_step_, row_step_, part_row_);
    write_multiples(offsets_.data() + 3 * row_step_, depth_step_, pack_a_ ? packed_a_column_ : a.column);
    prefetch_c_ = m * n > tiles.block_elements;
  }

  std::int64_t scratch_bytes() const { return bytes_of<T>(b_elements_ + a_elements_ + row_step_ * part_row_); }

  void operator()(const GemmRegion<T>& region, T* scratch, BlockFinished finished) const {
    const std::int64_t column_step = even_step(region.columns, column_limit_, tiles_.panel);
    for (std::int64_t j = 0; j < region.columns; j += column_step) {
      const std::int64_t columns = std::min(column_step, region.columns - j);
      // Tiles read whole vectors, so a ragged last panel is always packed.
      const std::int64_t ragged = columns == tiles_.whole_vectors(columns) ? 0 : columns & (tiles_.panel - 1);
      const std::int64_t packed = b_in_place_ ? ragged : columns, direct = columns - packed;

      for (std::int64_t p = 0; p < region.depth; p += depth_step_) {
        const std::int64_t depth = std::min(depth_step_, region.depth - p);
        const bool accumulate = region.accumulate || p > 0, is_last = p + depth == region.depth;
        if (b_streams_) {
          stream(
              {region.rows, columns, depth, region.a.from(0, p), region.b.from(p, j), region.c.from(0, j), accumulate},
              direct, scratch);
          if (is_last) finished(0, region.rows, j, columns);
          continue;
        }
        const Panels<T> direct_b{&region.b(p, j), region.b.row, tiles_.panel};
        const Panels<T> packed_b = tiles_.pack(region.b.from(p, j + direct), depth, packed, scratch);
        for (std::int64_t i = 0; i < region.rows; i += row_step_) {
          const std::int64_t rows = std::min(row_step_, region.rows - i);
          const IndexedMatrix<T> a = band_of_a(region.a.from(i, p), rows, depth, scratch + b_elements_);
          const auto multiply = [&](std::int64_t first, std::int64_t count, const Panels<T>& b) {
            if (count > 0)
              tiles_.multiply({rows, count, depth, a, b, {&region.c(i, first), c_rows()}, accumulate, prefetch_c_});
          };
          multiply(j, direct, direct_b);
          multiply(j + direct, packed, packed_b);
          if (is_last) finished(i, rows, j, columns);
        }
      }
    }
  }

  // ---- For a B that is packed once, for many calls. The sums are the same, bit for bit ----

  bool gains_by_keeping_b() const { return gains_by_keeping_b_; }
  std::int64_t depth_step() const { return depth_step_; }
  std::int64_t panel() const { return tiles_.panel; }

  // Packs the panel that starts at `column`. The whole is [step in depth, panel, row, column].
  void pack_whole(const Matrix<const T>& b, std::int64_t depth, std::int64_t columns, std::int64_t column,
                  T* to) const {
    for (std::int64_t p = 0; p < depth; p += depth_step_) {
      const std::int64_t rows = std::min(depth_step_, depth - p), count = std::min(tiles_.panel, columns - column);
      T* const panel = to + p * round_up(columns, tiles_.panel) + column * rows;
      if (count < tiles_.panel) std::fill_n(panel, rows * tiles_.panel, T{0});
      tiles_.copy(b.from(p, column), {panel, tiles_.panel}, rows, count);
    }
  }

  // The region starts at `column` of B, which is the start of a panel.
  void operator()(const GemmRegion<T>& region, const PackedRows<T>& b, std::int64_t column, T* scratch,
                  BlockFinished finished) const {
    const std::int64_t most_columns = tiles_.block_elements / tuning::gemm::kept_blocks_per_block / depth_step_;
    const std::int64_t column_step = even_step(region.columns, most_columns, tiles_.panel);
    const auto block_at = [&](std::int64_t p, std::int64_t j) -> std::span<const T> {
      if (j >= region.columns) return {};
      const std::int64_t depth = std::min(depth_step_, region.depth - p);
      const T* const first = b.data + p * b.columns + (column + j) * depth;
      return {first, first + depth * round_up(std::min(column_step, region.columns - j), tiles_.panel)};
    };
    for (std::int64_t j = 0; j < region.columns; j += column_step) {
      const std::int64_t columns = std::min(column_step, region.columns - j);
      for (std::int64_t p = 0; p < region.depth; p += depth_step_) {
        const std::int64_t depth = std::min(depth_step_, region.depth - p);
        const bool is_last = p + depth == region.depth;
        const Panels<T> block{block_at(p, j).data(), tiles_.panel, depth * tiles_.panel};
        const std::span<const T> next = is_last ? block_at(0, j + column_step) : block_at(p + depth, j);
        for (std::int64_t i = 0; i < region.rows; i += row_step_) {
          const std::int64_t rows = std::min(row_step_, region.rows - i);
          tiles_.multiply({.rows = rows,
                           .columns = columns,
                           .depth = depth,
                           .a = band_of_a(region.a.from(i, p), rows, depth, scratch + b_elements_),
                           .b = block,
                           .c = {&region.c(i, j), c_rows()},
                           .accumulate = region.accumulate || p > 0,
                           .prefetch_c = prefetch_c_,
                           .ahead = share_of(next, i, rows, region.rows)});
          if (is_last) finished(i, rows, j, columns);
        }
      }
    }
  }

 private:
  // Reads a block of B a strip of rows at a time, for a single band of A. Each strip resumes the sums of the one
  // before, which wait in scratch if they must be added to C. The columns from `direct` on are packed.
  void stream(const GemmRegion<T>& block, std::int64_t direct, T* scratch) const {
    T* const part = scratch + b_elements_ + a_elements_;
    const IndexedRows<T> sums =
        block.accumulate ? IndexedRows<T>{part, part_rows()} : IndexedRows<T>{block.c.data, c_rows()};
    for (std::int64_t p = 0; p < block.depth; p += strip_) {
      const std::int64_t depth = std::min(strip_, block.depth - p), packed = block.columns - direct;
      const IndexedMatrix<T> a = band_of_a(block.a.from(0, p), block.rows, depth, scratch + b_elements_);
      const auto multiply = [&](std::int64_t first, std::int64_t count, const Panels<T>& b) {
        if (count > 0)
          tiles_.multiply({block.rows, count, depth, a, b, {sums.data + first, sums.rows}, false, false, p > 0});
      };
      multiply(0, direct, {&block.b(p, 0), block.b.row, tiles_.panel});
      multiply(direct, packed, tiles_.pack(block.b.from(p, direct), depth, packed, scratch));
    }
    if (block.accumulate) tiles_.add({part, part_row_}, block.c, block.rows, block.columns);
  }

  // Four tables in one allocation, since every new size makes them again.
  const std::int64_t* a_rows() const { return offsets_.data(); }
  const std::int64_t* c_rows() const { return a_rows() + row_step_; }
  const std::int64_t* part_rows() const { return c_rows() + row_step_; }
  const std::int64_t* a_columns() const { return part_rows() + row_step_; }

  IndexedMatrix<T> band_of_a(const Matrix<const T>& a, std::int64_t rows, std::int64_t depth, T* scratch) const {
    if (pack_a_) tiles_.copy({a.data, a.column, a.row}, {scratch, packed_a_column_}, depth, rows);
    return {pack_a_ ? scratch : a.data, a_rows(), a_columns()};
  }

  GemmTiles<T> tiles_;
  bool b_in_place_, b_streams_, gains_by_keeping_b_, pack_a_, prefetch_c_;
  std::int64_t row_step_, column_limit_, depth_step_, b_elements_, a_elements_, packed_a_column_;
  std::int64_t strip_, part_row_;  // Of a B that streams: the rows read at once, and the stride of the sums in scratch.
  std::vector<std::int64_t> offsets_;
};

// For a few rows of A against contiguous columns of B, which tiles would have to transpose and would use only once.
// In x W', with one example x and weights stored as [outputs, inputs], each result is x . W[j], read straight from W.
template <class T>
class DottedProduct {
 public:
  DottedProduct(const GemmTiles<T>& tiles, const GemmShape& shape)
      : tiles_(tiles), a_elements_(shape.a.column == 1 ? 0 : shape.m * shape.k) {}

  std::int64_t scratch_bytes() const { return bytes_of<T>(a_elements_); }

  void operator()(const GemmRegion<T>& region, T* scratch, BlockFinished finished) const {
    auto [rows, columns, depth, a, b, c, accumulate] = region;
    if (a_elements_ > 0) {
      tiles_.copy(a, {scratch, depth}, rows, depth);
      a = {scratch, depth};
    }
    // Every row meets a few columns while those are in L1.
    const std::int64_t step = rows == 1 ? tuning::gemm::finished_elements
                                        : round_up(ceil_div(tuning::gemm::dotted_elements, depth), dots_at_once);
    for (std::int64_t first = 0; first < columns; first += tuning::gemm::finished_elements) {
      const std::int64_t last = std::min(columns, first + tuning::gemm::finished_elements);
      for (std::int64_t j = first; j < last; j += step) {
        for (std::int64_t i = 0; i < rows; ++i)
          tiles_.dots({std::min(step, last - j), depth, &a(i, 0), &b(0, j), b.column, &c(i, j), c.column, accumulate});
      }
      finished(0, rows, first, last - first);
    }
  }

 private:
  GemmTiles<T> tiles_;
  std::int64_t a_elements_;
};

// For integers, which wrap, and for empty sums.
template <class T>
struct PlainProduct {
  std::int64_t scratch_bytes() const { return 0; }

  void operator()(const GemmRegion<T>& region, T*, BlockFinished finished) const {
    using Sum = std::conditional_t<std::integral<T>, std::uint64_t, T>;
    const auto [rows, columns, depth, a, b, c, accumulate] = region;
    const std::int64_t row_step = ceil_div(tuning::gemm::finished_elements, columns);
    for (std::int64_t first = 0; first < rows; first += row_step) {
      const std::int64_t last = std::min(rows, first + row_step);
      for (std::int64_t i = first; i < last; ++i) {
        for (std::int64_t j = 0; j < columns && !accumulate; ++j) c(i, j) = T{};
        for (std::int64_t p = 0; p < depth; ++p) {
          const auto left = static_cast<Sum>(a(i, p));
          for (std::int64_t j = 0; j < columns; ++j)
            c(i, j) = static_cast<T>(static_cast<Sum>(c(i, j)) + left * static_cast<Sum>(b(p, j)));
        }
      }
      finished(first, last - first, 0, columns);
    }
  }
};

}  // namespace tenon::cpu
