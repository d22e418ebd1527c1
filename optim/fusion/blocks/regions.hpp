// Finds the regions of a graph that could each run one block at a time.
//
// A large value is *transient* if all of its users can take it block by block. It then has no place of its own: each
// region that needs it computes it. Any other node that makes or reads a large value is an *anchor*. In topological
// order, each anchor brings its transient ancestors into the latest region that it depends on, or else into a new one.
// For attention inside a network:
//
//     scores, weights           transient
//     y = weights . v           an anchor, which starts region 1
//     ...                       other layers, and their derivatives, which cannot run on those blocks
//     dv = weights' . dy        an anchor, which starts region 2. That computes the scores and weights again
//     dq, dk                    anchors, which join region 2
//
// A region reads only from those before it, so there can be no cycle. If the work between y and dy can run on the same
// blocks, it is drawn in, and one region does everything.
#pragma once

#include "optim/fusion/blocks/axes.hpp"

namespace tenon::blocks {

struct Region {
  Nodes members;  // Operands first.
  RegionAxes axes;
};

// What is known of one value.
struct Facts {
  std::size_t position = 0;  // In topological order.
  std::size_t level = 0;     // The latest region that it depends on, counted from 1.
  std::size_t home = 0;      // Of an anchor: the region that computes it for all others.
  std::size_t latest = 0;    // The latest region that has it as a member.
  int users = 0;
  int chain = 0;                  // The most transient values in a row that lead to it.
  double cycles = 0;              // For each element, to compute it from what is stored.
  double reads = 0;               // How many stored elements that reads.
  double sources = 0;             // The elements of the largest stored value that it is computed from.
  bool must_be_stored = false;    // It is an output, or a user cannot take it in blocks.
  bool is_computed_once = false;  // It may stay in its region's cache, but no other may compute it again.
  bool is_transient = false;
};

struct Regions {
  Regions(const SortedGraph& graph, const Vars& computed_once);

  // Whether the value is far larger than all that it is computed from, as the scores of attention are.
  bool is_blown_up(const Var& value);

  std::vector<Region> all;
  ValueMap<Facts> facts;
};

// A mask counts as much as the floats that it is used with.
double bytes_in(const Type& type);
bool is_large(const Type& type);
// For each element of the result.
double cycles_of(const Node& node);

}  // namespace tenon::blocks
