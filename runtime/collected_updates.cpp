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

auto* update_of(const Var& target, auto& updates) {
  const auto found = std::ranges::find_if(updates, [&](const Update& update) { return update.target.is(target); });
  return found == updates.end() ? nullptr : &*found;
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

Var CollectedUpdates::next_value_of(const Var& target) const {
  const std::scoped_lock lock(open_lists().mutex);
  const Update* update = update_of(target, updates_);
  return update != nullptr ? update->value : target;
}

void CollectedUpdates::set(const Update& update, const Var& in_output) {
  const std::scoped_lock lock(open_lists().mutex);
  if (Update* earlier = update_of(update.target, updates_)) {
    earlier->value = update.value;
  } else {
    updates_.push_back(update);
  }
  if (reading_) reading_->late.push_back({update.value, in_output});
}

// Whether the function was given the list, and holds a layer that was late. An empty list leaves no trace in `updates`.
bool CollectedUpdates::belongs_to(const Reading& reading, const Updates& updates, const Vars& inputs,
                                  const Vars& outputs) {
  const auto is_given = [&](const Update& update) { return update_of(update.target, updates) != nullptr; };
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
  for (const Update& latest : updates_) {
    const Update* as_read = update_of(latest.target, reading.list);
    Update* given = update_of(latest.target, updates);
    if (as_read == nullptr && given == nullptr) updates.push_back(latest);
    if (as_read != nullptr && given != nullptr && given->value.is(as_read->value)) given->value = latest.value;
  }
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
