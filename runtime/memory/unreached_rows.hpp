// A loop's stacked outputs are zero in the rows that it does not reach. The history of a while_loop has `max_steps`
// rows, and clearing them would cost more than the loop. But only other loops read it, and they seldom go further than
// it went. So such a stack is left as it is, and a reader first clears any rows that it alone will reach.
#pragma once

#include "graph/traverse.hpp"
#include "runtime/plan/layout.hpp"

namespace tenon {

class UnreachedRows {
 public:
  UnreachedRows(Layout& layout, const Nodes& schedule);

  // Sets `leaves_rows` and `uncleared`.
  void mark(PlannedNode& planned);
  // For each of a node's uncleared operands, how many of its rows were reached.
  Vars counts_read_by(const Node& node);

 private:
  std::vector<std::size_t> uncleared_operands(const Node& node);

  Layout& layout_;
  ValueMap<bool> is_left_;
  bool leaves_any_ = false;
};

// The same kernels, after clearing what they will read of their uncleared operands.
KernelMaker clearing_rows_first(KernelMaker make, const PlannedNode& planned, const Backend& backend);

}  // namespace tenon
