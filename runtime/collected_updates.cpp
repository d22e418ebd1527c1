#include "runtime/collected_updates.hpp"

#include <mutex>

#include "core/never_destroyed.hpp"
#include "graph/leaves.hpp"
#include "graph/traverse.hpp"

namespace tenon {
namespace {

// The lists that have been read and not yet compiled. Any `compile` looks here, so the mutex guards every list.
struct OpenLists {
  std::mutex mutex;
  std::vector<std::weak_ptr<CollectedUpdates>> lists;
};

OpenLists& open_lists() {
  static const NeverDestroyed<OpenLists> instance;
  return instance;
}

// The first value that the list gives each target.
ValueMap<Var> values_by_target(const Updates& updates) {
  ValueMap<Var> values;
  for (const auto& [target, value] : updates)
    if (!is_set(values[target])) values[target] = value;
  return values;
}

bool needs_only(const Vars& inputs, const Var& value) {
  ValueMap<bool> listed;
  listed.fill(inputs, true);
  return std::ranges::all_of(topological_order({value}),
                             [&](const NodePtr& node) { return !node->op->is<Input>() || listed[*node]; });
}

}  // namespace

Updates CollectedUpdates::read() {
  auto& [mutex, lists] = open_lists();
  const std::scoped_lock lock(mutex);
  std::erase_if(lists, [](const auto& list) { return list.expired(); });
  if (!reading_) lists.push_back(weak_from_this());
  reading_ = Reading{std::this_thread::get_id(), updates_};
  return updates_;
}

Updates CollectedUpdates::so_far() const {
  const std::scoped_lock lock(open_lists().mutex);
  return updates_;
}

Var CollectedUpdates::next_value_of(const Var& target) const {
  const std::scoped_lock lock(open_lists().mutex);
  const auto found = positions_.find(id_of(target));
  return found != positions_.end() ? updates_[found->second].value : target;
}

void CollectedUpdates::set(const Update& update, const Var& in_output) {
  const std::scoped_lock lock(open_lists().mutex);
  if (const auto earlier = positions_.find(id_of(update.target)); earlier != positions_.end()) {
    updates_[earlier->second].value = update.value;
  } else {
    updates_.push_back(update);
    positions_.emplace(id_of(update.target), updates_.size() - 1);
  }
  if (reading_) reading_->late.push_back({update.value, in_output});
}

// Whether the function was given the list, and holds a layer that was late. An empty list leaves no trace in `updates`.
bool CollectedUpdates::belongs_to(const Reading& reading, const Updates& updates, const Vars& inputs,
                                  const Vars& outputs) {
  ValueMap<Var> given = values_by_target(updates);
  const auto is_given = [&](const Update& update) { return is_set(given[update.target]); };
  if (!reading.list.empty() && std::ranges::none_of(reading.list, is_given)) return false;
  ValueMap<bool> is_used;
  for (const NodePtr& node : topological_order(roots_of({inputs, outputs, updates})))
    is_used.fill(outputs_of(node), true);
  return std::ranges::any_of(reading.late, [&](const Late& late) -> bool {
    return is_set(late.in_output) ? is_used[late.in_output] : needs_only(inputs, late.value);
  });
}

// What the user has dropped from the list, changed in it or added to it stays as they have it.
void CollectedUpdates::add_late_to(Updates& updates, const Reading& reading) const {
  ValueMap<Var> as_read = values_by_target(reading.list), given = values_by_target(updates);
  ValueMap<Var> latest = values_by_target(updates_);
  for (auto& [target, value] : updates)
    if (is_set(as_read[target]) && value.is(as_read[target])) value = latest[target];
  for (const Update& update : updates_)
    if (!is_set(as_read[update.target]) && !is_set(given[update.target])) updates.push_back(update);
}

Updates CollectedUpdates::completed(Updates updates, const Vars& inputs, const Vars& outputs) {
  auto& [mutex, lists] = open_lists();
  const std::scoped_lock lock(mutex);
  for (auto entry = lists.begin(); entry != lists.end();) {
    if (const std::shared_ptr<CollectedUpdates> list = entry->lock(); list && list->reading_) {
      const Reading& reading = *list->reading_;
      // The arguments of one call are all evaluated on the thread that makes it.
      const bool is_for_another = reading.thread != std::this_thread::get_id() ||
                                  (!reading.late.empty() && !belongs_to(reading, updates, inputs, outputs));
      if (is_for_another) {
        ++entry;
        continue;
      }
      if (!reading.late.empty()) list->add_late_to(updates, reading);
      list->reading_.reset();
    }
    entry = lists.erase(entry);
  }
  return updates;
}

}  // namespace tenon
