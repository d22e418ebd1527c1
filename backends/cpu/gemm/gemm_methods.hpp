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
    const bool b_streams = b_in_place_ && !b_fits_l2 && !b_is_compact && n > 2 * tiles.panel;
    depth_step_ = even_step(k, b_streams ? tuning::gemm::streamed_rows : tiles.max_depth);
    column_limit_ = std::min(tiles.block_elements / depth_step_, tuning::gemm::block_row_bytes / bytes_of<T>(1));
    const std::int64_t columns = std::min(n, round_up(column_limit_, tiles.panel));
    const std::int64_t band_rows =
        std::min(ceil_div(tuning::gemm::finished_elements, columns), tuning::gemm::most_band_rows);
    row_step_ = std::min(m, round_up(band_rows, tiles.row_unit));
    b_elements_ = tiles.packed_size(depth_step_, b_in_place_ ? std::min(n, tiles.panel) : columns);

    // Tiles read A at any strides. But columns that lie far apart overrun the TLB and collide in the cache, and those
    // of a large A arrive from memory sooner if they are read whole.
    const bool a_is_scattered = bytes_of<T>(depth_step_ * std::abs(a.column)) > tuning::gemm::far_a_bytes;
    const bool a_exceeds_l2 = m * k > 2 * tiles.block_elements;
    const bool a_collides =
        n >= tuning::gemm::least_rereads * tiles.panel && collides_in_l1(bytes_of<T>(a.column), depth_step_);
    pack_a_ = m > 1 && std::abs(a.column) > 1 && (a_is_scattered || a_exceeds_l2 || a_collides);
    if (pack_a_) row_step_ = std::min(m, std::max(row_step_, tuning::gemm::least_packed_row_units * tiles.row_unit));
    packed_a_column_ = spread_stride<T>(row_step_);
    offsets_ = std::vector<std::int64_t>(static_cast<std::size_t>(2 * row_step_ + depth_step_));
    write_multiples(offsets_.data(), row_step_, pack_a_ ? 1 : a.row);
    write_multiples(offsets_.data() + row_step_, row_step_, c.row);
    write_multiples(offsets_.data() + 2 * row_step_, depth_step_, pack_a_ ? packed_a_column_ : a.column);
    prefetch_c_ = m * n > tiles.block_elements;
  }

  std::int64_t scratch_bytes() const {
    return bytes_of<T>(b_elements_ + (pack_a_ ? depth_step_ * packed_a_column_ : 0));
  }

  void operator()(const GemmRegion<T>& region, T* scratch, BlockFinished finished) const {
    const std::int64_t column_step = even_step(region.columns, column_limit_, tiles_.panel);
    for (std::int64_t j = 0; j < region.columns; j += column_step) {
      const std::int64_t columns = std::min(column_step, region.columns - j);
      // Tiles read whole vectors, so a ragged last panel is always packed.
      const std::int64_t ragged = columns == tiles_.whole_vectors(columns) ? 0 : columns & (tiles_.panel - 1);
      const std::int64_t packed = b_in_place_ ? ragged : columns, direct = columns - packed;

      for (std::int64_t p = 0; p < region.depth; p += depth_step_) {
        const std::int64_t depth = std::min(depth_step_, region.depth - p);
        const Panels<T> direct_b{&region.b(p, j), region.b.row, tiles_.panel};
        const Panels<T> packed_b = tiles_.pack(region.b.from(p, j + direct), depth, packed, scratch);
        const bool accumulate = region.accumulate || p > 0;

        for (std::int64_t i = 0; i < region.rows; i += row_step_) {
          const std::int64_t rows = std::min(row_step_, region.rows - i);
          const IndexedMatrix<T> a = band_of_a(region.a.from(i, p), rows, depth, scratch + b_elements_);
          const auto multiply = [&](std::int64_t first, std::int64_t count, const Panels<T>& b) {
            if (count > 0)
              tiles_.multiply({rows, count, depth, a, b, {&region.c(i, first), c_rows()}, accumulate, prefetch_c_});
          };
          multiply(j, direct, direct_b);
          multiply(j + direct, packed, packed_b);
          if (p + depth == region.depth) finished(i, rows, j, columns);
        }
      }
    }
  }

 private:
  // Three tables in one allocation, since every new size makes them again.
  const std::int64_t* a_rows() const { return offsets_.data(); }
  const std::int64_t* c_rows() const { return a_rows() + row_step_; }
  const std::int64_t* a_columns() const { return c_rows() + row_step_; }

  IndexedMatrix<T> band_of_a(const Matrix<const T>& a, std::int64_t rows, std::int64_t depth, T* scratch) const {
    if (pack_a_) tiles_.copy({a.data, a.column, a.row}, {scratch, packed_a_column_}, depth, rows);
    return {pack_a_ ? scratch : a.data, a_rows(), a_columns()};
  }

  GemmTiles<T> tiles_;
  bool b_in_place_, pack_a_, prefetch_c_;
  std::int64_t row_step_, column_limit_, depth_step_, b_elements_, packed_a_column_;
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
