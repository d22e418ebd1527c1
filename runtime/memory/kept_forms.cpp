// A variable's version changes only while no call holds it. So a form that is out of date has no readers, and can be
// made again in place; and one that is up to date stays so until the calls that read it end.
#include "runtime/memory/kept_forms.hpp"

#include <tenon/error.hpp>

#include <algorithm>

#include "core/array.hpp"
#include "core/dtypes.hpp"

namespace tenon {
namespace {

// There is room for a variable's forms in two or three layouts, as for a product and its gradient, however many sizes
// are called. And all of them together leave most of the memory limit to the work that cannot do without.
constexpr std::int64_t most_per_byte_of_weights = 4, parts_of_memory_limit = 4;

const std::byte* start_of(const Tensor& value) { return array_of(value).data; }
std::int64_t bytes_in(const Tensor& value) { return value.size() * size_of(value.dtype()); }

}  // namespace

void KeptForms::locate() {
  const std::scoped_lock lock(mutex_);
  const auto is_in_place = [](const auto& entry) { return entry.first == start_of(*entry.second->weights.value); };
  if (by_address_.size() == sources_.size() && std::ranges::all_of(by_address_, is_in_place)) return;
  by_address_.clear();
  for (Source& source : sources_) by_address_.emplace_back(start_of(*source.weights.value), &source);
  std::ranges::sort(by_address_, std::less(), [](const auto& entry) { return entry.first; });
}

std::int64_t KeptForms::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

// A variable that has been to another device since `locate` lies elsewhere, and its old memory may hold anything.
KeptForms::Source* KeptForms::source_holding(const std::byte* address) const {
  const auto after =
      std::ranges::upper_bound(by_address_, address, std::less(), [](const auto& entry) { return entry.first; });
  if (after == by_address_.begin()) return nullptr;
  const auto [start, source] = after[-1];
  const Tensor& value = *source->weights.value;
  return start == start_of(value) && std::less()(address, start + bytes_in(value)) ? source : nullptr;
}

KeptForms::Kept* KeptForms::entry_for(Source& source, const std::byte* first, const Form& form, bool may_add) {
  const Tensor& value = *source.weights.value;
  const Key key{&source, first - start_of(value), form};
  if (const auto known = kept_.find(key); known != kept_.end()) return &known->second;
  if (!may_add || source.kept_bytes + form.bytes > most_per_byte_of_weights * bytes_in(value) ||
      bytes_ + form.bytes > memory_limit() / parts_of_memory_limit)
    return nullptr;
  try {
    Kept& added = kept_.try_emplace(key, form.bytes).first->second;
    source.kept_bytes += form.bytes, bytes_ += form.bytes;
    return &added;
  } catch (const std::exception&) {
    return nullptr;  // There is no memory for it, and the call needs none.
  }
}

const std::byte* KeptForms::current(const std::byte* first, const Form& form, bool may_add,
                                    FunctionRef<void(std::byte*)> make) {
  std::unique_lock lock(mutex_);
  Source* const source = source_holding(first);
  Kept* const kept = source != nullptr ? entry_for(*source, first, form, may_add) : nullptr;
  if (kept == nullptr) return nullptr;
  const std::uint64_t version = *source->weights.version;
  if (kept->made_version == version) return kept->memory.data();
  // A call does not wait for another that is making the form.
  if (std::exchange(kept->seen_version, version) != version || std::exchange(kept->is_being_made, true)) return nullptr;
  lock.unlock();
  make(kept->memory.data());
  lock.lock();
  kept->made_version = version;
  kept->is_being_made = false;
  return kept->memory.data();
}

const std::byte* KeptForms::find(const Workers& workers, const void* first, const Form& form,
                                 FunctionRef<void(std::byte*)> make) {
  if (workers.kept_forms == nullptr) return nullptr;
  return workers.kept_forms->current(static_cast<const std::byte*>(first), form, workers.may_add_forms, make);
}

}  // namespace tenon
