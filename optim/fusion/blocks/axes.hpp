// The axes of a region of the graph, and how to cut them into blocks.
//
// RegionAxes of different values are one axis of the region if an op ties them together, position by position. In
// y = matmul(softmax(matmul(q, k), 1), v), the rows of q, of both products and of the softmax are one axis. It can be
// cut, since no op mixes its positions. The softmax's columns cannot. An axis that is only added up at the very end can
// be cut too, and that result is then a total over the blocks.
#pragma once

#include <unordered_map>

#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon::blocks {

bool can_run_on_blocks(const Node& node);

// The operands that a block of it reads. A scatter is always a total, to which its base is added afterwards.
VarSpan operands_in_blocks(const Node& node);

class RegionAxes {
 public:
  static constexpr int none = -1;  // For an extent of 1.

  struct Axis {
    Dim extent;  // Each value's extent on it is a whole multiple, as after a reshape.
    bool can_cut = true;
    bool is_summed = false;  // By a member that no other member reads.
    std::int64_t least_length = 1;
    std::int64_t length = 0;  // Of a block, or 0 if it is not cut.
  };

  // Operands first.
  explicit RegionAxes(const Nodes& members);

  bool has(const Node& node) const { return places_.contains(&node); }
  // The region's axis for each axis of a member's result or operand.
  const AxisList& of_result(const Node& member) const { return of(member).result; }
  const AxisList& of_operand(const Node& member, std::size_t operand) const { return of(member).operands[operand]; }
  const Axis& operator[](int axis) const { return at(axes_, axis); }

  const AxisList& cut() const { return cut_; }
  double blocks_along(int axis) const;
  double blocks() const;
  // Of the largest value, in one block and in all.
  double block_elements() const { return block_elements_; }
  double largest_elements() const { return largest_elements_; }
  // Whether the member sums over an axis that is cut.
  bool is_total(const Node& member) const;
  // Whether each block does a different part of its work. If not, several would repeat it.
  bool is_divided(const Node& member) const;

 private:
  struct Member {
    AxisList result, summed;
    std::vector<AxisList> operands;
    bool is_read = false;
  };
  const Member& of(const Node& member) const { return members_[places_.at(&member)]; }

  AxisList new_axes(const Shape& shape);
  int root_of(int axis);
  void tie(int a, int b);
  void add(const Node& node);
  void settle(const Node& node, Member& member);
  void require_length(int axis, const Dim& extent, std::int64_t elements);
  void choose_cut(const Nodes& members);

  std::unordered_map<const Node*, std::size_t> places_;
  std::vector<Member> members_;
  std::vector<Axis> axes_;
  AxisList parents_, cut_;
  double block_elements_ = 0, largest_elements_ = 0;
};

}  // namespace tenon::blocks
