#include "optim/fusion/blocks/costs.hpp"

#include <bit>
#include <set>

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "optim/fusion/blocks/tuning.hpp"

namespace tenon::blocks {
namespace {

// As so many f32.
double words_in(const Var& value) { return bytes_in(type_of(value)) / sizeof(float); }

double cycles_to_store(const Var& value) {
  return words_in(value) *
         (bytes_in(type_of(value)) < tuning::cached_bytes ? tuning::store_cached : tuning::store_in_memory);
}

// Whether other kinds of fusion would leave the member's operands in memory.
bool reads_from_memory(const Node& member) {
  if (member.op->traits().elementwise || member.op->traits().view) return false;
  const Shape& shape = member.operands[0].shape();
  if (member.op->is<MatMul>())
    return std::max({estimate(shape.back()), estimate(member.operands[0].dim(-2)),
                     estimate(member.operands[1].dim(-1))}) > tuning::short_axis;
  const AxisList reduced = member.op->reduced_axes();
  if (reduced.empty()) return member.op->is<Scatter>();
  return element_count(part_of(shape, static_cast<std::size_t>(reduced.front()))) > tuning::short_axis;
}

// Row fusion does the same with less bookkeeping, unless it would keep a value that a later region computes again.
bool is_only_rows(const Work& work, Regions& regions) {
  std::set<std::pair<AxisList, double>> kinds;
  for (const NodePtr& member : work.members) {
    if (regions.facts[*member].latest > work.index && regions.is_blown_up(output_of(member)) &&
        !member->op->traits().view)
      return false;
    if (member->op->traits().elementwise || member->op->is<Broadcast>()) continue;
    if (member->op->reduced_axes().empty() || work.axes.is_total(*member)) return false;
    kinds.emplace(member->op->reduced_axes(), element_count(member->operands[0].shape()));
  }
  return kinds.size() <= 1;
}

// How many times over the blocks go through a value with these axes.
double visits_to(const AxisList& own, const RegionAxes& axes) {
  double visits = 1;
  for (const int axis : axes.cut())
    if (!contains(own, axis)) visits *= axes.blocks_along(axis);
  return visits;
}

double cycles_for_revisits(const Node& member, const RegionAxes& axes) {
  const auto cycles = [&](const Var& value, const AxisList& own) {
    return (visits_to(own, axes) - 1) * words_in(value) * tuning::revisit;
  };
  double total = 0;
  for (std::size_t i = 0; member.op->is<MatMul>() && i < member.operands.size(); ++i)
    total += cycles(member.operands[i], axes.of_operand(member, i));
  return total;
}

}  // namespace

std::optional<std::string_view> objection_to(const Work& work, Regions& regions, ValueMap<bool>& is_computed_outside) {
  ValueMap<bool> is_member, is_counted;
  for (const NodePtr& member : work.members) is_member[*member] = true;
  is_counted.fill(work.results, true);
  double saved = 0, spent = 0;
  bool saves_memory = false;
  for (const NodePtr& member : work.members) {
    const Var result = output_of(member);
    spent += cycles_for_revisits(*member, work.axes);
    if (member->op->is<Scatter>())
      spent += tuning::passes_over_scatter_slices * cycles_to_store(result);
    else if (work.axes.is_total(*member))
      spent += visits_to(work.axes.of_result(*member), work.axes) * element_count(result.shape()) * tuning::revisit;
    for (const Var& operand : member->operands) {
      const Var source = under_views(operand);
      // A product would have done this work as its epilogue.
      const bool loses_epilogue = member->op->traits().elementwise && made_by<MatMul>(operand) != nullptr;
      if (!is_member[source] && loses_epilogue && regions.facts[operand].users == 1) spent += cycles_to_store(operand);
      const bool would_be_stored = reads_from_memory(*member) || made_by<Gather>(source) != nullptr;
      if (!is_member[source] || !is_large(type_of(source)) || !would_be_stored ||
          std::exchange(is_counted[source], true))
        continue;
      if (is_computed_outside[source]) continue;
      saved += cycles_to_store(source);
      // A block that overflows the L2 cache still goes through the last one.
      if (work.axes.block_elements() > tuning::cached_factor) spent += words_in(source) * tuning::store_cached;
      saves_memory = saves_memory || (regions.is_blown_up(source) && bytes_in(type_of(source)) >= tuning::cached_bytes);
    }
  }
  if (saved == 0) return "no large value would stay in cache";
  if (saves_memory) return std::nullopt;
  if (work.axes.blocks() < tuning::least_shared_blocks) return "there would be too few blocks for threads to share";
  if (is_only_rows(work, regions)) return "row fusion can do as much";
  if (work.axes.block_elements() > tuning::largest_block) return "no cache would hold a block";
  if (spent >= saved) return "each block would go through the factors or totals again, which costs more than it saves";
  return std::nullopt;
}

int slices_for(const Work& work) {
  double cycles = 0, total_bytes = 0, summed_blocks = 1;
  for (const NodePtr& member : work.members) cycles += cycles_of(*member) * element_count(member->types[0].shape);
  AxisList in_all_totals = work.axes.cut();
  for (const Var& result : work.results) {
    if (!work.axes.is_total(*node_of(result))) continue;
    total_bytes += bytes_in(type_of(result));
    std::erase_if(in_all_totals, [&](int axis) { return !contains(work.axes.of_result(*node_of(result)), axis); });
  }
  if (total_bytes == 0) return 1;
  summed_blocks = visits_to(in_all_totals, work.axes);
  const double separate_blocks = work.axes.blocks() / summed_blocks;
  const double affordable =
      std::min(tuning::share_for_slices * cycles / (total_bytes / sizeof(float) * tuning::store_cached),
               tuning::most_slice_bytes / total_bytes);
  const double wanted = std::min({summed_blocks, tuning::enough_tasks / separate_blocks, affordable});
  // Two tasks at least, and a number that threads share evenly.
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max({wanted, 2 / separate_blocks, 1.0}))));
}

}  // namespace tenon::blocks
