// A back end that runs nothing. As the planner asks for each node's kernel, it adds a C function to the file.
#pragma once

#include "backends/c/writer.hpp"
#include "runtime/plan/blueprint.hpp"

namespace tenon::c99 {

// One serves a single call of the planner.
class PrintingBackend final : public Backend {
 public:
  struct Printed {
    Callee callee;
    bool writes_state_early;  // A later failure would have to undo it.
  };

  explicit PrintingBackend(Module& module) : module_(module) {}

  bool takes_strides(const Node& node, std::size_t operand) const override;
  bool may_overwrite(const Node& node, std::size_t operand) const override;
  // A GraphError for a user's own primitive.
  KernelMaker maker_for(const PlannedNode& planned) const override;
  void execute(FunctionRef<void()> kernels) const override;

  const Printed& printed_for(const Blueprint& blueprint, const Blueprint::Step& step) const;

 private:
  Module& module_;
  mutable std::map<const Node*, Printed> printed_;  // By the node of each of the blueprint's works.
};

bool has_kernel_for(const Op& op);

// In inner bodies too.
bool has_node(const Body& body, bool (*is_wanted)(const Node&));

// The ops that a node does, each once: "add", "tanh". And a word for a name that says the same.
Texts ops_of(const Node& node);
std::string word_for(const Node& node);

}  // namespace tenon::c99
