// Reverse mode is the transpose of forward mode, so the two cannot disagree.
#include "autodiff/totals.hpp"
#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon {
namespace {

class Transposition {
 public:
  Transposition(const Vars& roots, const Vars& sources) : is_linear_(dependents(roots, sources)) {
    order_ =
        with_readers_first(topological_order(roots, [&](const Var& value) { return !is_linear_[value]; }), is_linear_);
  }

  void add(const Var& value, const Var& cotangent) { cotangent_[value] = sum_of(cotangent_[value], cotangent); }
  const Var& cotangent_of(const Var& value) { return cotangent_[value]; }

  void run() {
    for (auto next = order_.rbegin(); next != order_.rend(); ++next) {
      const NodePtr& node = *next;
      const Vars incoming = cotangent_[outputs_of(node)];
      if (node->operands.empty() || std::ranges::none_of(incoming, is_set)) continue;
      const Site site(Origin{node->origin.function, node->origin.where, true}, node->operands);
      const std::vector<std::size_t> read = operands_read_in_parts(*node, is_linear_);
      if (read.empty()) {
        pull_back(*node, incoming);
        continue;
      }
      const HandedBack wider = handing_back(*node, read);
      cotangent_.set(wider.outputs, incoming);
      for (std::size_t i = 0; i < read.size(); ++i)
        cotangent_[wider.operands[i]] = std::exchange(cotangent_[node->operands[read[i]]], Var());
      pull_back(*wider.node, cotangent_[outputs_of(wider.node)]);
    }
  }

 private:
  void pull_back(const Node& node, const Vars& incoming) {
    const Vars outgoing = node.op->transpose({to_vars(node.operands), is_linear_[node.operands], incoming, transforms});
    for (std::size_t i = 0; i < outgoing.size(); ++i)
      if (is_linear_[node.operands[i]]) add(node.operands[i], outgoing[i]);
  }

  ValueMap<bool> is_linear_;
  ValueMap<Var> cotangent_;
  Nodes order_;
};

}  // namespace

Vars transpose_linear(const Vars& outputs, const Vars& cotangents, const Vars& linear_inputs) {
  Vars roots, seeds, sources = linear_inputs;
  std::erase_if(sources, std::not_fn(is_set));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_set(outputs[i]) || !is_set(cotangents[i])) continue;
    roots.push_back(outputs[i]);
    seeds.push_back(cotangents[i]);
  }
  Transposition transposition(roots, sources);
  for (std::size_t i = 0; i < roots.size(); ++i) transposition.add(roots[i], seeds[i]);
  transposition.run();

  Vars found;
  for (const Var& input : linear_inputs) found.push_back(is_set(input) ? transposition.cotangent_of(input) : Var());
  return found;
}

}  // namespace tenon
