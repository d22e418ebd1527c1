#include "optim/fusion/blocks/regions.hpp"

#include <unordered_set>

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "optim/fusion/blocks/tuning.hpp"

namespace tenon::blocks {
namespace {

double size_of_value(const Var& value) { return element_count(value.shape()); }

// The elements of the largest value that the node goes through. A gather reads only part of its table.
double scale_of(const Node& node) {
  double scale = element_count(node.types[0].shape);
  for (const Var& operand : node.operands.subspan(node.op->is<Gather>() ? 1 : 0))
    scale = std::max(scale, size_of_value(operand));
  return scale;
}

bool meets_large_value(const Node& node) {
  return is_large(node.types[0]) || std::ranges::any_of(node.operands.subspan(node.op->is<Gather>() ? 1 : 0),
                                                        [](const Var& operand) { return is_large(type_of(operand)); });
}

// Each block packs the factors that it shares with others again, so a product does better as a kernel of its own.
// Unless such a factor is tiny, or one of its three values dwarfs the others. In a batch, fewer blocks share one.
bool product_suits_blocks(const Var& left, const Var& right, const Shape& result) {
  std::array sizes{size_of_value(left), size_of_value(right), element_count(result)};
  std::ranges::sort(sizes);
  const bool is_batch = element_count(part_of(result, 0, result.size() - 2)) > 1;
  return sizes[0] <= tuning::tiny_factor || sizes[2] >= (is_batch ? tuning::reduction : tuning::blow_up) * sizes[1];
}

bool suits_blocks(const Node& node) {
  if (!can_run_on_blocks(node)) return false;
  const VarSpan x = node.operands;
  // A scatter of fewer rows than it has places writes in place, for less than its slices would cost.
  if (node.op->is<Scatter>()) return size_of_value(x[1]) >= tuning::reduction * size_of_value(x[0]);
  return !node.op->is<MatMul>() || !meets_large_value(node) || product_suits_blocks(x[0], x[1], node.types[0].shape);
}

// Whether an operand or the result is not much smaller than the node's largest value. A row may still change its width.
bool is_main_value(const Var& value, const Node& node) {
  const bool changes_width =
      node.op->is<Concatenate>() || (node.op->is<MatMul>() && size_of_value(node.operands[1]) <= tuning::tiny_factor);
  return size_of_value(value) * (changes_width ? tuning::blow_up : tuning::reduction) > scale_of(node);
}

bool takes_in_blocks(const Node& user, std::size_t operand) {
  return !(user.op->is<Gather>() && operand == 0) && is_main_value(user.operands[operand], user);
}

class Finder {
 public:
  Finder(const SortedGraph& graph, Regions& regions) : regions_(regions), facts_(regions.facts) {
    for (const NodePtr& node : graph.order) {
      suits_[*node] = !node->operands.empty() && suits_blocks(*node);
      note_sources(*node);
    }
    find_stored(graph);
    for (std::size_t i = 0; i < graph.order.size(); ++i) {
      for (const Var& output : outputs_of(graph.order[i])) facts_[output].position = i;
      visit(graph.order[i]);
    }
  }

 private:
  // A first guess, from the ops alone, which is enough to tell a mask that is made of positions.
  void note_sources(const Node& node) {
    Facts& own = facts_[node];
    if (node.op->is<Full>()) return;
    if (!node.op->traits().elementwise && !node.op->traits().view) own.sources = element_count(node.types[0].shape);
    for (const Var& operand : own.sources == 0 ? node.operands : VarSpan())
      own.sources = std::max(own.sources, facts_[operand].sources);
  }

  // Users come first, since a view that must be stored needs its operand stored.
  void find_stored(const SortedGraph& graph) {
    for (const Var& output : graph.outputs) facts_[output].must_be_stored = true;
    for (auto node = graph.order.rbegin(); node != graph.order.rend(); ++node) {
      const Node& user = **node;
      const bool is_in_blocks = suits_[user] && !(user.op->traits().view && facts_[user].must_be_stored);
      for (std::size_t i = 0; i < user.operands.size(); ++i) {
        const Var& operand = user.operands[i];
        const bool is_taken = takes_in_blocks(user, i) || (user.op->is<Broadcast>() && is_generated(operand));
        facts_[operand].must_be_stored |= !is_in_blocks || !is_taken;
        ++facts_[operand].users;
      }
    }
  }

  // A mask that is too large to keep, though every head must then make it again.
  bool is_generated(const Var& value) {
    return size_of_value(value) > tuning::least_blown_up && regions_.is_blown_up(value);
  }

  void visit(const NodePtr& node) {
    const Var value = output_of(node);
    Facts& own = facts_[value];
    for (const Var& operand : node->operands) own.level = std::max(own.level, facts_[operand].level);
    for (const Var& output : outputs_of(node)) facts_[output].level = own.level;
    if (!suits_[*node]) return;

    const bool is_view = node->op->traits().view;
    if (!meets_large_value(*node)) {
      // What is left of a sum over several runs of axes.
      if (node->op->is<Reduce>() && facts_[node->operands[0]].home != 0) try_to_join(node);
      return;
    }
    if (is_view && !facts_[node->operands[0]].is_transient) return;
    note_costs(*node);
    const bool could_be_transient = !own.must_be_stored && is_main_value(value, *node);
    own.is_transient = could_be_transient && (is_view || (own.chain <= tuning::longest_chain && can_repeat(value)));
    if (own.is_transient || is_view || try_to_join(node)) return;
    // Plain elementwise work is left outside, where a later anchor may still draw it into an earlier region.
    const std::optional<Nodes> alone = members_for(node, 0);
    const auto is_plain = [](const NodePtr& member) {
      return member->op->traits().elementwise || member->op->traits().view;
    };
    if (alone && (could_be_transient || !std::ranges::all_of(*alone, is_plain))) start_region(node, *alone);
  }

  bool can_repeat(const Var& value) {
    const Facts& own = facts_[value];
    if (own.is_computed_once) return false;
    const double affordable =
        std::min(bytes_in(type_of(value)) * tuning::cycles_per_blown_up_byte, tuning::most_repeated_blown_up);
    if (regions_.is_blown_up(value) && own.cycles <= affordable) return true;
    return own.users == 1 || (own.cycles <= tuning::most_repeated && own.reads < 2);
  }

  void note_costs(const Node& node) {
    Facts& own = facts_[node];
    const double elements = element_count(node.types[0].shape);
    own.cycles = cycles_of(node);
    own.sources = 0;
    double least_of_blown_up = infinity;
    for (const Var& operand : node.operands) {
      if (made_by<Full>(operand) != nullptr) continue;
      const Facts& used = facts_[operand];
      const double stored = size_of_value(under_views(operand));
      own.cycles += used.is_transient ? used.cycles : 0;
      own.reads += used.is_transient ? used.reads : std::min(stored / elements, 1.0);
      own.sources = std::max(own.sources, used.is_transient ? used.sources : stored);
      if (!used.is_transient) continue;
      own.chain = std::max(own.chain, used.chain + 1);
      if (is_float(operand.dtype()) && regions_.is_blown_up(operand))
        least_of_blown_up = std::min(least_of_blown_up, used.sources);
    }
    // Scores are no less blown up for meeting a bias or a mask that is stored anyway.
    own.sources = std::min(own.sources, least_of_blown_up);
  }

  // What an anchor would add to a region, or with 0 to a new one: itself, its transient ancestors, and all else that
  // lies between it and the region.
  std::optional<Nodes> members_for(const NodePtr& anchor, std::size_t region) {
    Nodes found{anchor};
    std::unordered_set<const Node*> seen;
    for (std::size_t next = 0; next < found.size(); ++next)
      for (const Var& operand : operands_in_blocks(*found[next])) {
        const Facts& used = facts_[operand];
        const bool is_member = region != 0 && used.latest == region, lies_between = region != 0 && used.level == region;
        if (is_member || !(used.is_transient || lies_between) || !seen.insert(node_of(operand).get()).second) continue;
        if (!suits_[*node_of(operand)] || made_by<Scatter>(operand) != nullptr || found.size() == tuning::most_members)
          return std::nullopt;
        found.push_back(node_of(operand));
      }
    return sorted(std::move(found));
  }

  Nodes sorted(Nodes nodes) {
    std::ranges::sort(nodes, {}, [&](const NodePtr& node) { return facts_[*node].position; });
    return nodes;
  }

  bool try_to_join(const NodePtr& anchor) {
    const std::optional<Nodes> alone = members_for(anchor, 0);
    std::size_t index = 0;
    for (const Var& operand : operands_in_blocks(*anchor)) index = std::max(index, facts_[operand].level);
    for (const NodePtr& member : alone.value_or(Nodes())) index = std::max(index, facts_[*member].latest);
    const std::optional<Nodes> added = index != 0 ? members_for(anchor, index) : std::nullopt;
    if (!alone || !added) return false;
    Region& region = regions_.all[index - 1];
    if (region.members.size() + added->size() > tuning::most_members) return false;

    Nodes members = sorted(joined(region.members, *added));
    RegionAxes axes(members);
    const auto is_served = [&](const NodePtr& member) {
      return (member != anchor && facts_[*member].home != index) || axes.is_divided(*member);
    };
    if (axes.blocks() < tuning::least_blocks || !std::ranges::all_of(members, is_served)) return false;
    // Products make blocks of their own size. Other work gains more by one pass through the last cache than by several.
    const auto is_product = [](const NodePtr& member) { return member->op->is<MatMul>(); };
    const double largest =
        std::ranges::any_of(members, is_product) ? tuning::largest_cached_block : tuning::largest_block;
    if (axes.block_elements() > std::max(largest, region.axes.block_elements()) &&
        axes.block_elements() > RegionAxes(*alone).block_elements())
      return false;
    region = {std::move(members), std::move(axes)};
    settle_in(index, anchor, *added);
    return true;
  }

  void start_region(const NodePtr& anchor, const Nodes& members) {
    RegionAxes axes(members);
    if (axes.blocks() < tuning::least_blocks || !axes.is_divided(*anchor)) return;
    regions_.all.push_back({members, std::move(axes)});
    settle_in(regions_.all.size(), anchor, members);
  }

  void settle_in(std::size_t region, const NodePtr& anchor, const Nodes& added) {
    for (const NodePtr& member : added) facts_[*member].latest = region;
    Facts& own = facts_[*anchor];
    own.home = region;
    own.level = std::max(own.level, region);
  }

  Regions& regions_;
  ValueMap<Facts>& facts_;
  ValueMap<bool> suits_;
};

}  // namespace

Regions::Regions(const SortedGraph& graph, const Vars& computed_once) {
  for (const Var& value : computed_once) facts[value].is_computed_once = true;
  Finder(graph, *this);
}

bool Regions::is_blown_up(const Var& value) {
  const double elements = size_of_value(value);
  return elements >= tuning::least_blown_up && elements >= tuning::blow_up * facts[value].sources;
}

double bytes_in(const Type& type) {
  return element_count(type.shape) * static_cast<double>(std::max(size_of(type.dtype), size_of(f32)));
}

bool is_large(const Type& type) { return bytes_in(type) >= tuning::least_large_bytes; }

double cycles_of(const Node& node) {
  const Traits& traits = node.op->traits();
  if (traits.view) return 0;
  if (traits.elementwise) return traits.cheap ? tuning::cheap_op : tuning::dear_op;
  const double flops = node.op->flops(node) / element_count(node.types[0].shape);
  return node.op->is<MatMul>() ? flops * tuning::product_flop : std::max(flops, 1.0) * 2 * tuning::cheap_op;
}

}  // namespace tenon::blocks
