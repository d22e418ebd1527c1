// What a type rule takes on trust from the library, but cannot from a file or a user's pass.
#pragma once

#include <algorithm>

#include "graph/op.hpp"

namespace tenon {

// A GraphError unless the op has the right number and kinds of operands, and attributes that fit them. Its type rule
// then checks the rest, and its kernels stay within their memory.
void require_well_formed(const Op& op, const Vars& operands);

// What an op's `check` is given. Each function throws a GraphError that says what the op needs. Count the operands
// before looking at any.
class Form {
 public:
  Form(const Op& op, const Vars& given) : x(given), op_(op) {}

  void require(bool holds, std::string_view what) const;
  void operands(std::size_t count) const;
  void at_least(std::size_t count) const;
  void one_dtype() const;
  // These two are about the first operand.
  void floats() const;
  void has_axis(int axis) const;
  // The body has a parameter for each operand, of its type.
  void takes(const Body& body) const;

  const Vars& x;

 private:
  const Op& op_;
};

bool are_distinct(std::vector<int> list);

bool all_within(const auto& list, std::int64_t least, std::int64_t beyond) {
  return std::ranges::all_of(list, [&](std::int64_t item) { return item >= least && item < beyond; });
}

}  // namespace tenon
