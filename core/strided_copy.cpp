#include "core/strided_copy.hpp"

#include <algorithm>
#include <cstring>

#include "core/dtypes.hpp"

namespace tenon {
namespace {

constexpr std::int64_t block_elements = 4096;
// A transposing copy goes in square blocks, so that both sides use whole cache lines.
constexpr std::int64_t transposing_side = 32;

template <class Word, std::int64_t Bytes = sizeof(Word)>
void copy_plane_of(std::byte* to, PlaneStrides to_strides, const std::byte* from, PlaneStrides from_strides,
                   std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    std::byte* __restrict out = to + row * to_strides.row * Bytes;
    const std::byte* __restrict in = from + row * from_strides.row * Bytes;
    if (to_strides.column == 1 && from_strides.column == 1) {
      std::memcpy(out, in, static_cast<std::size_t>(columns * Bytes));
    } else if (to_strides.column == 1 && from_strides.column == 0) {
      Word element;
      std::memcpy(&element, in, Bytes);
      for (std::int64_t column = 0; column < columns; ++column) std::memcpy(out + column * Bytes, &element, Bytes);
    } else {
#pragma GCC unroll 8
      for (std::int64_t column = 0; column < columns; ++column)
        std::memcpy(out + column * to_strides.column * Bytes, in + column * from_strides.column * Bytes, Bytes);
    }
  }
}

}  // namespace

void copy_plane(std::byte* to, PlaneStrides to_strides, const std::byte* from, PlaneStrides from_strides,
                std::int64_t rows, std::int64_t columns, std::int64_t element_bytes) {
  // The inner loop should be the long one.
  if (columns < 4 && rows > columns)
    return copy_plane(to, {to_strides.column, to_strides.row}, from, {from_strides.column, from_strides.row}, columns,
                      rows, element_bytes);
  const auto copy = element_bytes == 1   ? copy_plane_of<std::uint8_t>
                    : element_bytes == 4 ? copy_plane_of<std::uint32_t>
                                         : copy_plane_of<std::uint64_t>;
  copy(to, to_strides, from, from_strides, rows, columns);
}

StridedCopy::StridedCopy(const Extents& shape, const Extents& to_strides, const Extents& from_strides, DType dtype)
    : walk_(shape, {to_strides, from_strides}, 2), element_bytes_(size_of(dtype)) {
  if (count_of(shape) == 0) return;
  Extents& extents = walk_.extents;
  const std::size_t row_axis = extents.size() - 2;
  const Extents& from = walk_.strides[1];
  const auto source_axis = static_cast<std::size_t>(std::ranges::find(from, 1) - from.begin());
  const bool transposes = source_axis <= row_axis && from.back() != 0;
  if (transposes) {
    std::swap(extents[source_axis], extents[row_axis]);
    for (Extents& strides : walk_.strides) std::swap(strides[source_axis], strides[row_axis]);
  }
  const std::int64_t rows = extents[row_axis], columns = extents.back();
  block_columns_ = std::min(columns, transposes ? transposing_side : block_elements);
  block_rows_ = std::min(rows, block_elements / block_columns_);
  blocks_ = count_of(shape) / (rows * columns) * ceil_div(rows, block_rows_) * ceil_div(columns, block_columns_);
}

void StridedCopy::run(std::byte* to, const std::byte* from, std::int64_t first_block, std::int64_t last_block) const {
  const std::size_t row_axis = walk_.extents.size() - 2;
  const std::int64_t rows = walk_.extents[row_axis], columns = walk_.extents.back();
  const std::int64_t down = ceil_div(rows, block_rows_), across = ceil_div(columns, block_columns_);
  const PlaneStrides to_strides{walk_.strides[0][row_axis], walk_.strides[0].back()};
  const PlaneStrides from_strides{walk_.strides[1][row_axis], walk_.strides[1].back()};
  for (std::int64_t block = first_block; block < last_block; ++block) {
    const std::int64_t plane = block / across / down;
    const std::int64_t row = block / across % down * block_rows_, column = block % across * block_columns_;
    const auto start = [&](std::size_t array, PlaneStrides strides) {
      return (walk_.offset(array, plane, row_axis) + row * strides.row + column * strides.column) * element_bytes_;
    };
    copy_plane(to + start(0, to_strides), to_strides, from + start(1, from_strides), from_strides,
               std::min(block_rows_, rows - row), std::min(block_columns_, columns - column), element_bytes_);
  }
}

}  // namespace tenon
