#include "optim/exchanges/phases.hpp"

#include <map>

#include "core/strides.hpp"
#include "ops/distributed/collectives.hpp"

namespace tenon {
namespace {

// The last bucket overlaps nothing, so a phase has several. Each should outweigh the cost of its messages.
constexpr std::int64_t buckets_per_phase = 8, least_bucket_bytes = 256 << 10, most_bucket_bytes = 16 << 20;

// Those that run when the node does: itself, or those in its bodies.
Nodes collectives_in(const NodePtr& node) {
  if (node->op->is<Collective>()) return {node};
  Nodes found;
  if (runs_bodies(*node))
    for (const Body* body : bodies_of(*node->op))
      for (const NodePtr& inner : topological_order(body->results))
        found = joined(std::move(found), collectives_in(inner));
  return found;
}

// Forward work goes in the order in which it was built, and its transposes in the opposite one.
using Priority = std::tuple<int, int, std::uint64_t>;

// Nothing if the node exchanges nothing.
std::optional<Priority> priority_of(const NodePtr& node) {
  std::optional<Priority> first;
  for (const NodePtr& inner : collectives_in(node)) {
    const auto& [communicator, number, transposes] = inner->op->as<Collective>()->lineage;
    const Priority own{transposes, transposes % 2 == 0 ? number : -number, node->id};
    first = std::min(own, first.value_or(own));
  }
  return first;
}

// Operands first. Whenever there is a choice between nodes that exchange, it is made by priority.
Nodes in_agreed_order(const Vars& outputs) {
  const Nodes nodes = topological_order(outputs);
  ValueMap<Nodes> consumers;
  ValueMap<std::size_t> missing;
  Nodes order;
  std::map<Priority, NodePtr> ready;
  const auto release = [&](const NodePtr& node) {
    const std::optional<Priority> priority = priority_of(node);
    priority ? static_cast<void>(ready.emplace(*priority, node)) : order.push_back(node);
  };
  for (const NodePtr& node : nodes) {
    for (const Var& operand : node->operands) consumers[*node_of(operand)].push_back(node);
    missing[*node] = node->operands.size();
    if (node->operands.empty()) release(node);
  }
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    if (next == order.size()) order.push_back(ready.extract(ready.begin()).mapped());
    for (const NodePtr& consumer : consumers[*order[next]])
      if (--missing[*consumer] == 0) release(consumer);
  }
  return order;
}

bool share_a_phase(const Node& a, const Node& b) {
  const Collective *first = a.op->as<Collective>(), *second = b.op->as<Collective>();
  return first != nullptr && second != nullptr && first->pattern == distributed::Pattern::sum &&
         second->pattern == first->pattern && first->identity() == second->identity();
}

// A value whose size has a name fills a bucket, since no decision may depend on what that stands for.
std::int64_t bytes_of(const Node& node) {
  const Type& type = node.types[0];
  return is_known(type.shape) ? count_of(extents_of(type.shape)) * size_of(type.dtype) : most_bucket_bytes + 1;
}

class Phasing {
 public:
  explicit Phasing(const Vars& outputs) {
    const Nodes order = in_agreed_order(outputs);
    for (const NodePtr& node : order) look_back(node);
    for (auto node = order.rbegin(); node != order.rend(); ++node) look_ahead(**node);
  }

  std::vector<Phase> phases() {
    std::vector<Phase> all;
    all.reserve(runs_.size());
    for (const Nodes& run : runs_)
      all.push_back(run[0]->op->is<Collective>() ? Phase{buckets_of(run)} : Phase{{}, run[0]});
    return all;
  }

 private:
  struct Facts {
    bool exchanges = false;
    std::pair<int, int> place{-1, 0};  // The phase and level of the latest exchange that it needs, or is.
    int first_needed_in = std::numeric_limits<int>::max();  // The earliest phase with an exchange that needs it.
    std::int64_t depth = 0;
  };

  void look_back(const NodePtr& node) {
    Facts& own = facts_[*node];
    for (const Var& operand : node->operands) {
      const Facts& theirs = facts_[*node_of(operand)];
      own.place = std::max(own.place, theirs.place);
      own.depth = std::max(own.depth, theirs.depth + 1);
    }
    own.exchanges = !collectives_in(node).empty();
    if (!own.exchanges) return;
    if (runs_.empty() || !share_a_phase(*runs_.back().back(), *node)) runs_.emplace_back();
    runs_.back().push_back(node);
    const int phase = static_cast<int>(runs_.size()) - 1;
    own.place = {phase, own.place.first == phase ? own.place.second + 1 : 0};
  }

  void look_ahead(const Node& node) {
    const Facts& own = facts_[node];
    for (const Var& operand : node.operands) {
      int& theirs = facts_[*node_of(operand)].first_needed_in;
      theirs = std::min(theirs, own.exchanges ? own.place.first : own.first_needed_in);
    }
  }

  // Neighbours go together, since they are likely to be ready together.
  std::vector<Phase::Bucket> buckets_of(const Nodes& run) {
    std::int64_t total = 0;
    for (const NodePtr& node : run) total += is_known(node->types[0].shape) ? bytes_of(*node) : 0;
    const std::int64_t room = std::clamp(total / buckets_per_phase, least_bucket_bytes, most_bucket_bytes);

    struct Filling {
      std::size_t bucket;
      std::int64_t bytes;
    };
    std::map<std::pair<int, DType>, Filling> fillings;  // By level, with -1 for sums that no other needs.
    std::vector<Phase::Bucket> buckets;
    for (const NodePtr& node : run) {
      const Facts& facts = facts_[*node];
      const auto [phase, level] = facts.place;
      const bool is_needed = facts.first_needed_in == phase;
      auto [entry, is_new] = fillings.try_emplace({is_needed ? level : -1, node->types[0].dtype});
      Filling& filling = entry->second;
      if (is_new || filling.bytes + bytes_of(*node) > room) {
        filling = {buckets.size(), 0};
        buckets.push_back({.members = {}, .is_needed = is_needed});
      }
      filling.bytes += bytes_of(*node);
      Phase::Bucket& bucket = buckets[filling.bucket];
      bucket.members.push_back(node);
      bucket.level = std::max(bucket.level, level);
      bucket.depth = std::max(bucket.depth, facts.depth);
    }
    return buckets;
  }

  ValueMap<Facts> facts_;
  std::vector<Nodes> runs_;  // The nodes of each phase.
};

}  // namespace

std::vector<Phase> phases_of(const Vars& outputs) { return Phasing(outputs).phases(); }

}  // namespace tenon
