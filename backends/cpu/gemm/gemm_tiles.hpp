// The vector code under matrix products and convolutions. Only this is compiled once per instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/tuning.hpp"
#include "core/dtypes.hpp"

namespace tenon::cpu {

template <class T>
struct Matrix {
  T* data;
  std::int64_t row, column = 1;  // Strides.

  Matrix from(std::int64_t i, std::int64_t j) const { return {data + i * row + j * column, row, column}; }
  Matrix transposed() const { return {data, column, row}; }
  T& operator()(std::int64_t i, std::int64_t j) const { return data[i * row + j * column]; }
};

// Element (i, j) is data[rows[i] + columns[j]]: a matrix at any strides, or the windows of an image.
template <class T>
struct IndexedMatrix {
  const T* data;
  const std::int64_t *rows, *columns;
};

// Element (i, j) is data[rows[i] + j]. Rows that are added to may overlap.
template <class T>
struct IndexedRows {
  T* data;
  const std::int64_t* rows;
};

// A matrix cut into panels of GemmTiles::panel adjacent columns. Rows must be readable to the end of their last
// vector; what lies there reaches no result.
template <class T>
struct Panels {
  const T* data;
  std::int64_t row, panel;  // Strides.
};

// C = A B, or C += A B. Each element is summed in order of depth, wherever it lies in C.
template <class T>
struct TileProduct {
  std::int64_t rows, columns, depth;
  IndexedMatrix<T> a;
  Panels<T> b;
  IndexedRows<T> c;
  bool accumulate;
  bool prefetch_c = false;  // Worth its cost only when C is not in cache.
  // The sums start from what C holds, so that a product in several parts rounds as one. Not with `accumulate`.
  bool resumes = false;
  // What a later product will read. It is fetched into the L2 cache at an even pace, under this one's arithmetic.
  std::span<const T> ahead = {};
};

// The share of `all` that goes with steps [first, first + count) of so many.
template <class T>
std::span<const T> share_of(std::span<const T> all, std::int64_t first, std::int64_t count, std::int64_t steps) {
  if (all.empty()) return all;
  const auto size = static_cast<std::int64_t>(all.size());
  return {all.begin() + size * first / steps, all.begin() + size * (first + count) / steps};
}

// C = A B, for a sum so short and a C so large that writing it sets the pace. The stores bypass the cache, so they do
// not first read what they overwrite. Each element is summed as in a TileProduct.
template <class T>
struct StreamedProduct {
  std::int64_t rows, columns, depth;
  IndexedMatrix<T> a;
  IndexedRows<const T> b;
  Matrix<T> c;  // Its rows are contiguous.
};

// Dot products are quickest in multiples of this, since that many share each load of x.
inline constexpr int dots_at_once = 4;

// c[j] = x . (row j of `rows`), or +=. All are contiguous in depth.
template <class T>
struct DotProducts {
  std::int64_t count, depth;
  const T* x;
  const T* rows;
  std::int64_t row_stride;
  T* c;
  std::int64_t c_stride;
  bool accumulate;
};

// The sizes and routines of one instruction set.
template <class T>
struct GemmTiles {
  static constexpr std::int64_t row_unit = 24;  // A multiple of every tile's height.
  static constexpr std::int64_t max_depth =
      tuning::gemm::depth_bytes / sizeof(T);  // A tile's rows of A stay in the L1 cache,
  std::int64_t block_elements;                // while this much of B streams past them from L2.
  std::int64_t vector_width, panel;           // In elements. A panel is as wide as a full tile.

  void (*multiply)(const TileProduct<T>&);
  void (*stream)(const StreamedProduct<T>&);
  void (*dots)(const DotProducts<T>&);
  void (*copy)(const Matrix<const T>& from, const Matrix<T>& to, std::int64_t rows, std::int64_t columns);
  // May rewrite the elements between those of `to`, unchanged.
  void (*add)(const Matrix<const T>& from, const Matrix<T>& to, std::int64_t rows, std::int64_t columns);

  // The width is a power of two, and tiny products would feel a division.
  std::int64_t whole_vectors(std::int64_t count) const { return (count + vector_width - 1) & -vector_width; }
  std::int64_t panel_width(std::int64_t columns) const { return std::min(panel, whole_vectors(columns)); }
  std::int64_t packed_size(std::int64_t rows, std::int64_t columns) const {
    return columns == 0 ? 0 : rows * round_up(columns, panel_width(columns));
  }
  Panels<T> packed(const T* data, std::int64_t rows, std::int64_t columns) const {
    return {data, panel_width(columns), rows * panel};
  }

  Panels<T> pack(const Matrix<const T>& from, std::int64_t rows, std::int64_t columns, T* to) const {
    // A few contiguous rows at a time, from end to end, is an order that the prefetcher can follow.
    const std::int64_t band = from.column == 1 && columns > panel ? tuning::gemm::rows_packed_at_once : rows;
    const std::int64_t width = panel_width(columns);
    for (std::int64_t i = 0; i < rows && columns > 0; i += band) {
      for (std::int64_t j = 0; j < columns; j += panel) {
        copy(from.from(i, j), {to + j * rows + i * width, width}, std::min(band, rows - i),
             std::min(panel, columns - j));
      }
    }
    return packed(to, rows, columns);
  }
};

// For float and double, on the best instruction set of this machine.
template <class T>
GemmTiles<T> gemm_tiles();
template <>
GemmTiles<float> gemm_tiles();
template <>
GemmTiles<double> gemm_tiles();

// 0, stride, 2 * stride, ...
inline void write_multiples(std::int64_t* offsets, std::int64_t count, std::int64_t stride) {
  for (std::int64_t i = 0; i < count; ++i) offsets[i] = i * stride;
}
inline std::vector<std::int64_t> multiples(std::int64_t count, std::int64_t stride) {
  std::vector<std::int64_t> offsets(static_cast<std::size_t>(count));
  write_multiples(offsets.data(), count, stride);
  return offsets;
}

// The step, a multiple of `unit`, that cuts `extent` into the fewest even blocks of about `limit` at most.
constexpr std::int64_t even_step(std::int64_t extent, std::int64_t limit, std::int64_t unit = 1) {
  if (extent <= limit) return std::max<std::int64_t>(extent, 1);
  return round_up(ceil_div(extent, ceil_div(extent, std::max(limit, unit))), unit);
}

template <class T>
constexpr std::int64_t bytes_of(std::int64_t count) {
  return count * std::int64_t{sizeof(T)};
}

}  // namespace tenon::cpu
