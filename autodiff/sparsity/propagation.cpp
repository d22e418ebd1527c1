#include "autodiff/sparsity/propagation.hpp"

#include <numeric>

#include "autodiff/sparsity/constants.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::sparsity {

Propagation::Propagation(const Body& body, std::size_t changing, Sets& sets) : sets_(sets), changing_(changing) {
  ValueMap<std::size_t> slot_of;
  ValueMap<bool> is_parameter;
  for (const Var& parameter : body.parameters) {
    is_parameter[parameter] = true;
    slot_of[parameter] = slot_changes_.size();
    slot_changes_.push_back(slot_changes_.size() < changing);
  }
  for (const NodePtr& node : topological_order(body.results, [&](const Var& value) { return is_parameter[value]; })) {
    Task task{node.get(), {}, slot_changes_.size(), node->op->definition() != nullptr || runs_bodies(*node)};
    bool changes = false;
    for (const Var& operand : node->operands) {
      task.operands.push_back({slot_of[operand]});
      changes = changes || slot_changes_[slot_of[operand]];
    }
    for (const Var& result : outputs_of(node)) {
      slot_of[result] = slot_changes_.size();
      slot_changes_.push_back(changes);
    }
    (changes ? changing_tasks_ : invariant_tasks_).push_back(std::move(task));
  }
  for (const Var& result : body.results) results_.push_back({slot_of[result]});
  slots_.resize(slot_changes_.size());
  mark_last_uses();
}

// An invariant that a run reads must stay for the next run.
void Propagation::mark_last_uses() {
  std::vector<bool> is_read_later(slots_.size());
  const auto mark = [&](std::vector<Use>& uses, bool repeats) {
    for (auto use = uses.rbegin(); use != uses.rend(); ++use) {
      use->is_last = !is_read_later[use->slot] && (slot_changes_[use->slot] || !repeats);
      is_read_later[use->slot] = true;
    }
  };
  mark(results_, true);
  for (auto task = changing_tasks_.rbegin(); task != changing_tasks_.rend(); ++task) mark(task->operands, true);
  for (auto task = invariant_tasks_.rbegin(); task != invariant_tasks_.rend(); ++task) mark(task->operands, false);
}

void Propagation::prepare(std::span<const Sketch> invariants) {
  std::ranges::copy(invariants, slots_.begin() + static_cast<std::ptrdiff_t>(changing_));
  for (Task& task : invariant_tasks_) {
    perform(task);
    task.rule = {};  // It may hold a position for each element.
  }
}

void Propagation::run(Sketches& values) {
  std::ranges::move(values, slots_.begin());
  for (Task& task : changing_tasks_) perform(task);
  for (const Use& result : results_) slots_[result.slot].find_zeros();
  take(results_, values);
}

void Propagation::take(const std::vector<Use>& uses, Sketches& taken) {
  taken.clear();
  for (const Use& use : uses)
    use.is_last ? taken.push_back(std::move(slots_[use.slot])) : taken.push_back(slots_[use.slot]);
}

bool Propagation::fold(Task& task, std::span<Sketch> results) {
  for (const Use& use : task.operands)
    if (slots_[use.slot].constant() == nullptr) return false;
  if (!task.is_foldable) task.is_foldable = is_foldable(*task.node);
  if (!*task.is_foldable) return false;
  Tensors constants;
  for (const Use& use : task.operands) constants.push_back(*slots_[use.slot].constant());
  constants = folded(*task.node, constants);
  for (std::size_t i = 0; i < constants.size(); ++i) results[i] = Sketch(std::move(constants[i]));
  if (!constants.empty()) take(task.operands, operands_);
  return !constants.empty();
}

void Propagation::perform(Task& task) {
  const Node& node = *task.node;
  const std::span results(&slots_[task.first_result], node.types.size());
  if (fold(task, results)) return;
  for (const Use& use : task.operands) slots_[use.slot].find_zeros();
  take(task.operands, operands_);

  // Most of the work that is not linear ends here: it has no zeros to pass on, and makes none.
  const bool makes_zeros = task.has_bodies || node.op->is<Embed, Full>();
  if (!makes_zeros && std::ranges::all_of(operands_, [](const Sketch& x) { return x.is_everywhere(fixed); }))
    return static_cast<void>(std::ranges::fill(results, Sketch(fixed)));

  if (!task.rule) task.rule = rule_for(node, sets_);
  sets_.attribute_to(node);
  task.rule(operands_, results);
  operands_.clear();
  if (!task.has_bodies) results[0].forget_constant();  // A rule may have handed back one of its operands.
}

Pattern pattern_of(const Body& linear) {
  const std::size_t width = sketched_count(linear.parameters[0].shape());
  Sets sets(width);
  std::vector<SetId> variables(width);
  std::iota(variables.begin(), variables.end(), Sets::only(0));

  Propagation propagation(linear, 0, sets);
  propagation.prepare(Sketches{Sketch(std::move(variables))});
  Sketches results;
  propagation.run(results);

  const Sketch::Reader result = results[0].read(sets);
  std::vector<SetId> rows = filled(sketched_count(linear.results[0].shape()), zero);
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row] = result[row];
  return sets.listed(rows);
}

}  // namespace tenon::sparsity
