// Tells which nodes can share a kernel, as the layers of a deep net mostly can. Planning, and each new size, then cost
// one kernel for each kind of node.
#pragma once

#include <unordered_map>

#include "graph/dims.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon {

class Likeness {
 public:
  // The same number for nodes that differ only in where their operands lie.
  std::size_t kind_of(const PlannedNode& planned);

 private:
  // A node is spelled out as a list of numbers, in which each distinct op and shape has its own.
  using Spelling = std::vector<std::size_t>;
  void spell(const Shape& shape, Spelling& spelling);
  void spell(const Type& type, Spelling& spelling);
  void spell(const Node& node, Spelling& spelling);
  void spell(const Body& body, Spelling& spelling);

  struct OpHash {
    std::size_t operator()(const OpPtr& op) const { return op->hash(); }
  };
  struct OpsEqual {
    bool operator()(const OpPtr& a, const OpPtr& b) const { return a->equals(*b); }
  };
  std::unordered_map<OpPtr, std::size_t, OpHash, OpsEqual> ops_;
  std::map<Shape, std::size_t, ShapeOrder> shapes_;
  std::map<Spelling, std::size_t> kinds_;
};

}  // namespace tenon
