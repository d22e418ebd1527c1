#include "optim/fusion/blocks/choice.hpp"

#include "ops/primitives/indexing.hpp"
#include "optim/fusion/blocks/costs.hpp"
#include "optim/fusion/blocks/tuning.hpp"

namespace tenon::blocks {

// How often a transient value would be computed shows only once the regions are decided, so that may take another try.
Choice::Choice(const SortedGraph& graph) {
  for (int tries = 1;; ++tries) {
    accepted.clear();
    declined.clear();
    regions = std::make_unique<Regions>(graph, computed_once_);
    decide(graph.outputs);
    if (tries == tuning::most_tries || !finds_waste()) return;
  }
}

// From the last region to the first, so that all that is wanted of each is known when its turn comes.
void Choice::decide(const Vars& outputs) {
  open_ = regions->all.size();
  wanted_.assign(open_ + 1, {});
  is_needed_ = {};
  is_computed_outside_ = {};
  for (need(outputs); open_ > 0;) {
    const std::size_t index = open_--;
    if (wanted_[index].empty()) continue;
    Work work = work_of(index);
    if (const std::optional<std::string_view> objection = objection_to(work, *regions, is_computed_outside_)) {
      declined.emplace_back(work.members.back(), *objection);
      is_needed_.fill(work.results, false);
      need(work.results);
      continue;
    }
    ValueMap<bool> is_member;
    for (const NodePtr& member : work.members) {
      is_member[*member] = true;
      for (const Var& operand : operands_in_blocks(*member))
        if (!is_member[operand]) need({operand});
    }
    accepted.push_back(std::move(work));
  }
}

void Choice::need(Vars values) {
  while (!values.empty()) {
    const Var value = std::move(values.back());
    values.pop_back();
    if (std::exchange(is_needed_[value], true)) continue;
    if (const std::size_t home = regions->facts[value].home; home != 0 && home <= open_) {
      wanted_[home].push_back(value);
      if (made_by<Scatter>(value) != nullptr) values.push_back(operands_of(value)[0]);
    } else {
      is_computed_outside_[value] = true;
      values.insert(values.end(), operands_of(value).begin(), operands_of(value).end());
    }
  }
}

// What every block would repeat is computed outside, unless it is free or too large to keep.
Work Choice::work_of(std::size_t index) {
  const Region& region = regions->all[index - 1];
  Work work{region.axes, index, {}, wanted_[index]};
  std::ranges::sort(work.results, {}, [&](const Var& value) { return regions->facts[value].position; });
  ValueMap<bool> is_read;
  is_read.fill(work.results, true);
  for (auto member = region.members.rbegin(); member != region.members.rend(); ++member) {
    const Var value = output_of(*member);
    const bool is_repeated =
        regions->facts[value].is_transient && (op_of(value).traits().view || regions->is_blown_up(value));
    if (!is_read[value] || !(region.axes.is_divided(**member) || is_repeated)) continue;
    work.members.push_back(*member);
    is_read.fill(operands_in_blocks(**member), true);
  }
  std::ranges::reverse(work.members);
  return work;
}

// A kernel matrix that twenty iterations read is better stored. So is a costly value that is computed outside anyway.
bool Choice::finds_waste() {
  const std::size_t known = computed_once_.size();
  ValueMap<int> copies;
  ValueMap<bool> is_listed;
  for (const Work& work : accepted)
    for (const NodePtr& member : work.members) {
      const Facts& facts = regions->facts[*member];
      if (!facts.is_transient || facts.users == 1 || member->op->traits().view) continue;
      const bool is_too_often = ++copies[*member] > tuning::most_copies && facts.cycles > tuning::nearly_free;
      const bool is_in_vain = is_computed_outside_[*member] && facts.cycles > tuning::most_repeated;
      if ((is_too_often || is_in_vain) && !std::exchange(is_listed[*member], true))
        computed_once_.push_back(output_of(member));
    }
  return computed_once_.size() > known;
}

}  // namespace tenon::blocks
