// Reverse mode is the transpose of forward mode, so the two cannot disagree.
#include "autodiff/totals.hpp"
#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon {
namespace {

class Transposition {
 public:
  Transposition(const Vars& roots, const Vars& sources) : is_linear_(dependents(roots, sources)) { sort(roots); }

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
  // A node that reads parts of a value goes before one that writes to it. Then, going backwards, the write has begun
  // the total by the time that the reader asks for it.
  void sort(const Vars& roots) {
    const auto is_constant = [&](const Var& value) { return !is_linear_[value]; };
    order_ = topological_order(roots, is_constant);
    std::multimap<std::uint64_t, Var> readers;  // Those of older versions first.
    for (const NodePtr& node : order_)
      for (const std::size_t i : operands_read_in_parts(*node, is_linear_))
        readers.emplace(id_of(node->operands[i]), output_of(node));
    if (readers.empty()) return;
    Vars first;
    for (const auto& [version, reader] : readers) first.push_back(reader);
    order_ = topological_order(joined(first, roots), is_constant);
  }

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
