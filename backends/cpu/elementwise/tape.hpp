// The executor of fused programs: a list of vector loops, run over tiles that stay in the L1 cache.
#pragma once

#include "backends/cpu/elementwise/instructions.hpp"
#include "core/strided_copy.hpp"
#include "graph/op.hpp"

namespace tenon::cpu {

// Inputs, then outputs, as stacks of matrices of one shape. Outputs are dense.
struct TapeArrays {
  Walk stack;  // Over the matrices.
  std::int64_t rows, columns;
  std::vector<PlaneStrides> strides;
};

// A rectangle of one of those matrices.
struct Block {
  std::int64_t matrix, first_row, rows, first_column, columns;
};

class Tape {
 public:
  // `body` is elementwise work on its parameters. An output may be written over the input that `overwrites` gives.
  Tape(const Body& body, TapeArrays arrays, const std::vector<std::optional<std::size_t>>& overwrites);

  // `array(i)` is the first element of array i.
  void run(FunctionRef<std::byte*(std::size_t)> array, const Block& block, std::byte* scratch) const;

  const TapeArrays& arrays() const { return arrays_; }
  std::int64_t scratch_bytes() const;
  std::int64_t tile_size() const { return tile_size_; }
  // In cheap operations for each element.
  std::int64_t cost() const { return 1 + std::ssize(steps_) / 3; }

 private:
  // Slots are numbered: inputs, outputs, then constants and registers as they come.
  struct Step {
    Instruction instruction;
    std::uint32_t out;
    std::array<std::uint32_t, 3> sources;
  };
  struct Number {
    std::uint32_t slot;
    std::array<std::int64_t, unit> copies;
  };
  class Builder;

  void run_tile(std::byte* const* origins, const Block& tile, bool follows_one_above, Source* slots,
                std::byte* scratch) const;
  std::byte* buffer(std::byte* scratch, std::size_t array) const {
    return scratch + static_cast<std::int64_t>(array) * register_bytes_;
  }
  // Whether an array is an input with one value to a matrix.
  bool is_number(std::size_t array) const {
    return array < inputs_ && arrays_.strides[array].row == 0 && arrays_.strides[array].column == 0;
  }

  TapeArrays arrays_;
  std::size_t inputs_, slots_ = 0;
  std::vector<std::int64_t> element_bytes_;  // Of each array.
  std::vector<Step> steps_;
  std::vector<Number> numbers_;
  std::vector<std::uint32_t> registers_;
  std::int64_t tile_size_ = unit, register_bytes_ = 0;
};

}  // namespace tenon::cpu
