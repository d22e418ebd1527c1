// Lays out a workspace once for a class of sizes. An arena places the blocks at their typical sizes, and all that is
// kept of that is which block lies above which while both are in use. Each call then stacks them up at its own sizes:
//
//     typical    | a  a | b  b  b |        a and b are in use together, and then c and b.
//                | c |                     So b lies above a, and above c.
//
//     a call     | a |      | b  b |       b starts where the longer of the two ends.
//                | c  c  c |
#pragma once

#include "graph/dims.hpp"
#include "runtime/memory/arena.hpp"

namespace tenon {

class WorkspacePlan {
 public:
  using Block = std::size_t;
  static constexpr Block empty_block = 0;

  Block take(const Dim& bytes);
  void give_back(Block block);
  // Above all that is in use, and given back at once. It is for scratch whose size only a call knows.
  Block on_top();
  // Nothing may be taken afterwards.
  void finish();

  bool is_empty() const { return length_of_block_.size() == 1; }
  // Of each block. Those on top have 0, for the caller to change.
  Extents bytes_at(Sizes sizes) const;
  // Of each block, and last the size of the workspace.
  Extents offsets_for(const Extents& bytes) const;
  // At typical sizes: all of it, and the most that is in use at once.
  std::int64_t typical_bytes() const { return arena_.size(); }
  std::int64_t live_bytes() const { return arena_.most_taken(); }

 private:
  struct Support {
    Block lower, upper;
  };
  Block add(const Dim& bytes, std::int64_t typical_offset);

  Arena arena_;
  // Many blocks are of one length, which a call need work out only once.
  Shape lengths_{0};
  std::map<Dim, std::size_t, ShapeOrder> places_in_lengths_{{0, 0}};
  std::vector<std::size_t> length_of_block_{0};
  Extents typical_offsets_{0};
  std::map<std::int64_t, Block> in_use_;  // By typical offset.
  std::vector<Support> supports_;
};

}  // namespace tenon
