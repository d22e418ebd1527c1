// Sets of variables, whose unions are only noted until the end.
//
// Each element of each value has the set of the variables that it depends on. Listing them all would take quadratic
// time even where the answer is small: cumsum(x)[-1] has one row, but passes through n sets of up to n members. So a
// union is a pair of numbers, and members are listed only for the rows of the pattern, by a walk over those pairs.
#pragma once

#include <array>

#include "autodiff/sparsity/pattern.hpp"
#include "graph/node.hpp"

namespace tenon::sparsity {

using SetId = std::uint32_t;
// Two sets have no members.
inline constexpr SetId zero = 0;   // Of an element that is zero at every point.
inline constexpr SetId fixed = 1;  // Of any other that does not depend on the variables.

// A LimitError unless so many items, which are needed to find a pattern, fit the memory limit.
void require_room(std::size_t count, std::size_t item_bytes);

class Sets {
 public:
  explicit Sets(std::size_t variables);

  static SetId only(std::size_t variable) { return static_cast<SetId>(fixed + 1 + variable); }
  // The sets of a sum and of a product.
  SetId either(SetId a, SetId b) {
    if (a < b) std::swap(a, b);
    if (b <= fixed || a == b) return a;
    return is_union(a) && (parts(a)[0] == b || parts(a)[1] == b) ? a : new_union(a, b);
  }
  SetId product(SetId a, SetId b) { return a == zero || b == zero ? zero : either(a, b); }

  // A set that is `first` until `close` adds another to it. That one may be made from it, as a loop's next carry is.
  SetId open(SetId first) { return new_union(first, first); }
  void close(SetId opened, SetId second) { unions_[opened - first_union_][1] = second; }

  // The unions from now on are this node's doing.
  void attribute_to(const Node& node);
  // The members of each set. If there are too many, a LimitError that says which op brought most of them together.
  Pattern listed(std::span<const SetId> rows) const;

 private:
  class Listing;
  struct Author {
    std::size_t first_union;
    const Node* node;
  };

  bool is_union(SetId set) const { return set >= first_union_; }
  const std::array<SetId, 2>& parts(SetId set) const { return unions_[set - first_union_]; }
  SetId new_union(SetId a, SetId b);
  // For each set, a count of members that it is sure to reach.
  std::vector<Index> least_sizes() const;

  SetId first_union_;
  std::vector<std::array<SetId, 2>> unions_;
  std::vector<Author> authors_;
};

}  // namespace tenon::sparsity
