// Interprets a vectorisable routine on a tile of its grid at a time. Each instruction is then a vector loop over a few
// hundred elements, which hides the cost of interpreting it, and its values stay in the L1 cache.
//
// For  y = relu(x * w + b)  on 2,000 elements, each of four tiles runs two loops: one that multiplies and adds into a
// register, which is a tile's worth of scratch, and one that writes the relu of that to y. What has a unit stride is
// read where it lies, and anything else is first copied into a buffer.
#pragma once

#include "backends/cpu/interpreter/vector_loops.hpp"
#include "backends/cpu/routine_call.hpp"
#include "core/strided_copy.hpp"
#include "graph/view.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::cpu {

class TileInterpreter {
 public:
  // Only what `at` gives can run.
  explicit TileInterpreter(const ir::Instance& instance);
  TileInterpreter at(Sizes sizes) const;

  void run(const RoutineCall& call) const;
  std::int64_t scratch_bytes() const;

 private:
  // A load or a store. The grid's last two axes are rows and columns.
  struct Access {
    std::size_t array;
    std::int64_t element_bytes;
    bool is_load;
    std::int64_t offset = 0;
    Extents outer_strides = {};
    PlaneStrides strides = {};

    bool is_one_number() const { return is_load && strides.row == 0 && strides.column == 0; }
  };
  // Slots are numbered: the accesses, then constants and registers as they come.
  struct LoopCall {
    VectorLoop loop;
    std::uint32_t out;
    std::array<std::uint32_t, 3> sources;
  };
  struct Number {
    std::uint32_t slot;
    std::array<std::int64_t, unit> copies;
  };
  struct Tile {
    Range rows, columns;
  };
  // What is known of the grid and of each access before the sizes are.
  struct Geometry {
    Dim plane;
    std::vector<View> accesses = {};
  };
  class SlotAssigner;

  void run_plane(std::byte* const* origins, const Tile& plane, std::byte* scratch) const;
  void run_tile(std::byte* const* origins, const Tile& tile, bool follows_one_above, std::byte* scratch) const;

  // Scratch has a buffer for each access and each register, then the slots, then each access's origin.
  std::byte* buffer(std::byte* scratch, std::size_t number) const {
    return scratch + static_cast<std::int64_t>(number) * buffer_bytes_;
  }
  Source* slots_in(std::byte* scratch) const {
    return reinterpret_cast<Source*>(buffer(scratch, accesses_.size() + registers_.size()));
  }

  std::size_t rank_, slots_ = 0;
  std::shared_ptr<Geometry> geometry_;
  std::vector<Access> accesses_;
  std::vector<LoopCall> calls_;
  std::vector<Number> numbers_;
  std::vector<std::uint32_t> registers_;
  std::int64_t tile_size_ = unit, buffer_bytes_ = 0;
};

}  // namespace tenon::cpu
