// Copies between strided arrays on the host.
#pragma once

#include <cstddef>

#include "core/strides.hpp"

namespace tenon {

// In elements.
struct PlaneStrides {
  std::int64_t row, column;
};

void copy_plane(std::byte* to, PlaneStrides to_strides, const std::byte* from, PlaneStrides from_strides,
                std::int64_t rows, std::int64_t columns, std::int64_t element_bytes);

// A copy cut into blocks, which threads may take in any order.
class StridedCopy {
 public:
  StridedCopy(const Extents& shape, const Extents& to_strides, const Extents& from_strides, DType dtype);

  std::int64_t blocks() const { return blocks_; }
  std::int64_t block_size() const { return block_rows_ * block_columns_; }
  void run(std::byte* to, const std::byte* from, std::int64_t first_block, std::int64_t last_block) const;
  void run(std::byte* to, const std::byte* from) const { run(to, from, 0, blocks_); }

 private:
  Walk walk_;
  std::int64_t element_bytes_, block_rows_ = 1, block_columns_ = 1, blocks_ = 0;
};

}  // namespace tenon
