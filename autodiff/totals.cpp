#include "autodiff/totals.hpp"

#include "ops/parts.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

bool is_read_in_parts(const Node& node, std::size_t operand);

bool is_read_in_parts(const Var& parameter, const Vars& results) {
  ValueMap<bool> is_whole;  // The parameter, and views of much of it.
  is_whole[parameter] = true;
  for (const NodePtr& node : nodes_since({parameter}, results))
    for (std::size_t i = 0; i < node->operands.size(); ++i) {
      if (!is_whole[node->operands[i]] || is_read_in_parts(*node, i)) continue;
      if (node->op->is<Gather, Window>() && is_small_share(output_of(node), parameter)) continue;
      if (!node->op->is<Window, Reshape, Transpose>()) return false;
      is_whole[*node] = true;
    }
  return std::ranges::none_of(results, [&](const Var& result) { return is_whole[result]; });
}

bool is_read_in_parts(const Node& node, std::size_t operand) {
  if (const auto* loop = node.op->as<Loop>())
    return std::cmp_greater(operand, loop->carries + loop->sequences) &&
           is_read_in_parts(loop->body.parameters[operand - 1], loop->body.results);
  const auto* branch = node.op->as<Branch>();
  return branch != nullptr && std::ranges::all_of(branch->bodies, [&](const Body& body) {
           return is_read_in_parts(body.parameters[operand], body.results);
         });
}

HandedBack from_branch(const Node& node, const std::vector<std::size_t>& operands) {
  Branch branch = *node.op->as<Branch>();
  for (Body& body : branch.bodies)
    for (const std::size_t operand : operands) body.results.push_back(body.parameters[operand]);
  const Vars made = emit_all(branch, to_vars(node.operands));
  return {node_of(made[0]), part_of(made, 0, node.types.size()), part_of(made, node.types.size())};
}

// A captured value becomes a carry that never changes.
HandedBack from_loop(const Node& node, const std::vector<std::size_t>& operands) {
  LoopParts loop(*node.op->as<Loop>(), to_vars(node.operands));
  const std::size_t own_carries = loop.carries.size();
  const auto is_handed_back = [&](const LoopParts::Link& link) {
    return std::ranges::count(operands, link.position) > 0;
  };
  for (const LoopParts::Link& link : loop.captured)
    if (is_handed_back(link)) loop.carries.push_back({link.parameter, link.operand, link.parameter});
  std::erase_if(loop.captured, is_handed_back);
  const LoopParts::Outputs made = loop.emit();
  const NodePtr& wider = node_of(made.carries.back());
  return {wider, joined(joined(Vars{output_of(wider)}, part_of(made.carries, 0, own_carries)), made.stacked),
          part_of(made.carries, own_carries)};
}

}  // namespace

std::vector<std::size_t> operands_read_in_parts(const Node& node, ValueMap<bool>& is_linear) {
  std::vector<std::size_t> found;
  if (!node.op->is<Loop, Branch>()) return found;
  for (std::size_t i = 0; i < node.operands.size(); ++i)
    if (is_linear[node.operands[i]] && is_large(node.operands[i]) && is_read_in_parts(node, i)) found.push_back(i);
  return found;
}

HandedBack handing_back(const Node& node, const std::vector<std::size_t>& operands) {
  return node.op->is<Loop>() ? from_loop(node, operands) : from_branch(node, operands);
}

}  // namespace tenon
