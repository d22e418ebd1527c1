#include "runtime/plan/schedule.hpp"

#include "ops/distributed/buckets.hpp"
#include "runtime/memory/in_place.hpp"

namespace tenon {
namespace {

// A write is in place only if the old version has no reader left. So its readers, and what they wait for, move ahead of
// the write where they can. For  g2 = set_at(g, {i}, 0)  and  dv = g[i],  the gather goes first.
class ReadsFirst {
 public:
  ReadsFirst(Layout& layout, const Nodes& order) : layout_(layout), order_(order), is_done_(order.size()) {
    for (std::size_t i = 0; i < order.size(); ++i) {
      position_[*order[i]] = i;
      for (const Var& operand : order[i]->operands)
        if (const Var& owner = layout.owner_of(operand); layout.is_written[owner]) readers_[owner].push_back(i);
    }
  }

  Nodes reordered() {
    for (std::size_t i = 0; i < order_.size(); ++i) {
      if (is_done_[i]) continue;
      for (const std::optional<std::size_t>& operand : written_operands(*order_[i]))
        if (operand)
          for (const std::size_t reader : std::exchange(readers_[layout_.owner_of(order_[i]->operands[*operand])], {}))
            for (const std::size_t needed : work_before(reader, i)) add(needed);
      add(i);
    }
    return std::move(result_);
  }

 private:
  // Looking further would make long graphs quadratic to plan.
  static constexpr std::size_t most_moved = 64;

  void add(std::size_t i) {
    is_done_[i] = true;
    result_.push_back(order_[i]);
  }

  // What is left to do for the reader, in order. Nothing if that is too much, or needs the write.
  std::vector<std::size_t> work_before(std::size_t reader, std::size_t write) {
    std::vector<std::size_t> work;
    if (!is_done_[reader]) work.push_back(reader);
    for (std::size_t next = 0; next < work.size(); ++next) {
      if (work[next] == write || work.size() > most_moved) return {};
      for (const Var& operand : order_[work[next]]->operands) {
        const std::optional<std::size_t> source = position_[*node_of(layout_.owner_of(operand))];
        if (source && !is_done_[*source] && std::ranges::count(work, *source) == 0) work.push_back(*source);
      }
    }
    std::ranges::sort(work);
    return work;
  }

  Layout& layout_;
  const Nodes& order_;
  std::vector<bool> is_done_;
  ValueMap<std::optional<std::size_t>> position_;
  ValueMap<std::vector<std::size_t>> readers_;
  Nodes result_;
};

// What needs nothing from the GPU goes first, so that the rest can be one recording.
void hoist_host_work(Layout& layout, Nodes& order) {
  ValueMap<bool> waits;
  for (const NodePtr& node : order)
    waits[*node] =
        (layout.placements[*node].on_gpu && !node->op->is<Transfer>()) ||
        std::ranges::any_of(node->operands, [&](const Var& x) { return waits[*node_of(layout.owner_of(x))]; });
  std::ranges::stable_partition(order, [&](const NodePtr& node) { return !waits[*node]; });
}

// Each exchange starts after only the work that it needs. After the last, whatever needs no wait goes before the waits.
Nodes overlapping_exchanges(Nodes order, const Vars& results) {
  Vars starts;
  for (const NodePtr& node : order)
    if (node->op->is<StartExchange>()) starts.push_back(output_of(node));
  if (starts.empty()) return order;
  order = topological_order(joined(starts, results));
  const std::ranges::subrange rest(std::ranges::find(order, node_of(starts.back())), order.end());
  ValueMap<bool> waits;
  for (const NodePtr& node : rest)
    waits[*node] = node->op->is<FinishExchange>() ||
                   std::ranges::any_of(node->operands, [&](const Var& x) { return waits[*node_of(x)]; });
  std::ranges::stable_partition(rest, [&](const NodePtr& node) { return !waits[*node]; });
  return order;
}

}  // namespace

Schedule schedule_of(Layout& layout, const Vars& updates, const Backend& backend) {
  Schedule schedule{overlapping_exchanges(topological_order(layout.body.results), layout.body.results), {}};
  Nodes& order = schedule.order;
  std::erase_if(order, [](const NodePtr& node) { return !is_computed(*node); });
  if (layout.has_writes) order = ReadsFirst(layout, order).reordered();
  if (backend.is_gpu()) hoist_host_work(layout, order);

  ValueMap<bool> is_read;
  for (const NodePtr& node : order)
    for (const Var& operand : node->operands) is_read[*node_of(layout.owner_of(operand))] = true;
  ValueMap<bool> is_tried;
  for (const Var& update : updates) {
    const Node& node = *node_of(update);
    if (is_read[node] || std::exchange(is_tried[node], true)) continue;
    for (std::size_t i = 0; i < node.operands.size() && !schedule.commits[node]; ++i)
      schedule.commits[node] = backend.may_overwrite(node, i);
  }
  std::ranges::stable_partition(order, [&](const NodePtr& node) { return !schedule.commits[*node]; });
  return schedule;
}

}  // namespace tenon
