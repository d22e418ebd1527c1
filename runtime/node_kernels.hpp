#pragma once

#include <unordered_map>

#include "runtime/plan/program.hpp"

namespace tenon {

// Runs nodes one at a time on a back end's kernels, for an Evaluator.
class NodeKernels {
 public:
  explicit NodeKernels(const Backend& backend) : backend_(backend) {}

  // Leaves, loops and branches run their reference code, which evaluates their bodies node by node.
  Tensors run(const Node& node, Tensors operands);
  static bool has_own_kernel(const Node& node);
  // Loops and branches too run as the back end would run them.
  Tensors run_whole(const Node& node, Tensors operands);
  // Whether the node's kernel runs a routine of the kernel IR.
  bool is_lowered(const Node& node);

 private:
  const Program& program_for(const Node& node);

  const Backend& backend_;
  std::unordered_map<std::uint64_t, Program> programs_;
};

}  // namespace tenon
