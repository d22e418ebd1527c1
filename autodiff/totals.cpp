#include "autodiff/totals.hpp"

#include <set>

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

// Takes nodes from the last to the first. One is free once its users are taken; but a reader waits for the writes to
// what it reads, for as long as anything else is free.
class Reordering {
 public:
  Reordering(const Nodes& order, ValueMap<bool>& is_linear) : order_(order), steps_(order.size()) {
    for (std::size_t place = order.size(); place-- > 0;) {
      const Node& node = *order[place];
      const std::vector<std::size_t> read = operands_read_in_parts(node, is_linear);
      const bool leads_to_write = node.op->is<Reshape, Transpose>() && uses_[node].writes_left > 0;
      place_of_[node] = place;
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        const Var& operand = node.operands[i];
        if (!is_linear[operand]) continue;
        steps_[place].operands.push_back(operand);
        ++users_left_[*node_of(operand)];
        if (std::ranges::count(read, i) > 0) {
          steps_[place].read.push_back(operand);
          uses_[operand].readers.push_back(place);
        } else if (leads_to_write || node.op->is<Scatter, Loop, Branch>()) {
          steps_[place].written.push_back(operand);
          ++uses_[operand].writes_left;
        }
      }
    }
  }

  Nodes run() {
    for (std::size_t place = 0; place < order_.size(); ++place)
      if (users_left_[*order_[place]] == 0) release(place);
    Nodes backwards;
    while (!free_.empty() || !waiting_.empty()) {
      std::set<std::size_t>& from = free_.empty() ? waiting_ : free_;
      const std::size_t place = from.extract(std::prev(from.end())).value();
      backwards.push_back(order_[place]);
      take(steps_[place]);
    }
    return {backwards.rbegin(), backwards.rend()};
  }

 private:
  // A node's linear operands.
  struct Step {
    Vars operands, read, written;
  };
  struct Uses {
    std::vector<std::size_t> readers;
    int writes_left = 0;
  };

  void release(std::size_t place) {
    const auto awaits_write = [&](const Var& value) { return uses_[value].writes_left > 0; };
    (std::ranges::any_of(steps_[place].read, awaits_write) ? waiting_ : free_).insert(place);
  }

  void take(const Step& step) {
    for (const Var& value : step.written) {
      if (--uses_[value].writes_left > 0) continue;
      for (const std::size_t reader : uses_[value].readers)
        if (waiting_.erase(reader) > 0) release(reader);
    }
    for (const Var& value : step.operands)
      if (--users_left_[*node_of(value)] == 0) release(place_of_[*node_of(value)]);
  }

  const Nodes& order_;
  std::vector<Step> steps_;
  ValueMap<Uses> uses_;
  ValueMap<std::size_t> place_of_, users_left_;
  std::set<std::size_t> free_, waiting_;
};

}  // namespace

std::vector<std::size_t> operands_read_in_parts(const Node& node, ValueMap<bool>& is_linear) {
  std::vector<std::size_t> found;
  if (!node.op->is<Loop, Branch>()) return found;
  for (std::size_t i = 0; i < node.operands.size(); ++i)
    if (is_linear[node.operands[i]] && is_large(node.operands[i]) && is_read_in_parts(node, i)) found.push_back(i);
  return found;
}

Nodes with_readers_first(Nodes order, ValueMap<bool>& is_linear) {
  const auto is_reader = [&](const NodePtr& node) { return !operands_read_in_parts(*node, is_linear).empty(); };
  if (std::ranges::none_of(order, is_reader)) return order;
  return Reordering(order, is_linear).run();
}

HandedBack handing_back(const Node& node, const std::vector<std::size_t>& operands) {
  return node.op->is<Loop>() ? from_loop(node, operands) : from_branch(node, operands);
}

}  // namespace tenon
