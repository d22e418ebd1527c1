// Lowers a graph to ONNX's ops. Each of Tenon's has a rule, which says it in those ops or in simpler ones of Tenon's.
// Lowering starts from the results, so a rule may take in the nodes before its own, as a Gemm takes in a product.
#pragma once

#include "formats/onnx/export/onnx_op.hpp"
#include "graph/value_map.hpp"

namespace tenon::onnx::exporting {

// Besides OnnxOp and ExtentList it leaves inputs, constants, a Full of rank 0, Broadcast and Reshape.
// `finite_parameters` hold no infinity. A GraphError names an op that has no rule.
Body lowered(const Body& body, const Vars& finite_parameters = {});
bool can_lower(const Op& op);

// What rules may ask about the graph.
class Lowering {
 public:
  Lowering(const Vars& results, const Vars& finite_parameters);

  Vars lowered(const Vars& results);
  // What the node's rule gave.
  const Vars& replacement_of(const NodePtr& node);

  // If not, a layer that took it in would repeat its work.
  bool is_used_once(const Var& value) { return users_[value] == 1; }
  // Whether it may hold an infinity on purpose, as a mask or a logarithm may. Overflow does not count.
  bool may_be_infinite(const Var& value);

 private:
  void count_users(const Vars& results, std::uint64_t older_than_all);

  ValueMap<int> users_;
  ValueMap<Vars> replacements_;
  ValueMap<std::optional<bool>> infinite_;
};

// What a rule is given.
struct Given {
  const Vars& x;
  const Var& y;  // The node's first output.
  Lowering& lowering;
};

}  // namespace tenon::onnx::exporting
