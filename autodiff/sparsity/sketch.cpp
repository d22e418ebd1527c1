#include "autodiff/sparsity/sketch.hpp"

#include <algorithm>

#include "autodiff/sparsity/constants.hpp"
#include "core/array.hpp"

namespace tenon::sparsity {

Extents sketched_extents(const Shape& shape) {
  Extents extents;
  for (const Dim& extent : shape) extents.push_back(extent.known().value_or(1));
  return extents;
}

std::size_t sketched_count(const Shape& shape) { return static_cast<std::size_t>(count_of(sketched_extents(shape))); }

std::vector<SetId> filled(std::size_t count, SetId set) {
  require_room(count, sizeof(SetId));
  std::vector<SetId> sets(count, set);
  return sets;
}

Sketch::Sketch(std::vector<SetId> sets) : everywhere_(zero) {
  if (sets.empty()) return;
  const auto [least, most] = std::ranges::minmax(sets);
  everywhere_ = most;
  if (least != most) stored_ = std::make_shared<Stored>(Stored{sets.size(), std::move(sets), {}, most > fixed});
}

Sketch Sketch::repeating(const Sketch& row, std::size_t row_length, std::size_t count, Sets& sets) {
  Sketch all = row.row(0, row_length, sets);
  if (count == 0) return Sketch(zero);
  if (all.stored_) all.stored_->count = count;
  return all;
}

Sketch Sketch::sum(Sketch a, Sketch b, std::size_t count, Sets& sets) {
  if (a.is_everywhere(zero)) return b;
  if (b.is_everywhere(zero)) return a;
  if (a.is_uniform() && b.is_uniform()) return Sketch(sets.either(a.everywhere_, b.everywhere_));
  if (a.has_only_entries() && (!b.has_only_entries() || a.stored_->entries.size() < b.stored_->entries.size()))
    std::swap(a, b);
  if (b.has_only_entries()) {
    a.add(b.stored_->entries, count, sets);
    return a;
  }
  const Reader left = a.read(sets), right = b.read(sets);
  std::vector<SetId> total = filled(count, zero);
  for (std::size_t i = 0; i < count; ++i) total[i] = sets.either(left[i], right[i]);
  return Sketch(std::move(total));
}

void Sketch::find_zeros() {
  if (!std::exchange(may_hide_zeros_, false)) return;
  const Tensor numbers = constant_;
  with_type(numbers.dtype(), [&]<class T>(T) {
    const auto set_of = [](T number) { return number == T{} ? zero : fixed; };
    if (is_one_number(numbers)) {
      everywhere_ = set_of(*reinterpret_cast<const T*>(array_of(numbers).data));
      return;
    }
    std::vector<SetId> sets = filled(static_cast<std::size_t>(numbers.size()), zero);
    std::ranges::transform(as_dense(numbers).data<T>(), sets.begin(), set_of);
    *this = Sketch(std::move(sets));
  });
  constant_ = numbers;
}

// Other handles see the change of form too, so it is made once.
Sketch::Reader Sketch::read(Sets& sets) const {
  if (is_uniform()) return {&everywhere_, 0};
  if (Stored& stored = *stored_; stored.sets.size() < stored.count) {
    std::vector<SetId> all = filled(stored.count, zero);
    for (std::size_t i = 0; !stored.sets.empty() && i < all.size(); ++i) all[i] = stored.sets[i % stored.sets.size()];
    for (const auto [position, set] : std::exchange(stored.entries, {}))
      all[position] = sets.either(all[position], set);
    stored.sets = std::move(all);
  }
  return {stored_->sets.data(), 1};
}

Sketch Sketch::row(std::size_t position, std::size_t row_length, Sets& sets) const {
  if (is_uniform()) return Sketch(everywhere_);
  const SetId* first = read(sets).sets + position * row_length;
  return row_length == 1 ? Sketch(*first) : Sketch(std::vector(first, first + row_length));
}

Sketch Sketch::any_row(std::size_t row_length, Sets& sets) const {
  if (is_uniform()) return Sketch(everywhere_);
  if (stored_->sets.size() == row_length) return Sketch(stored_->sets);
  const Reader all = read(sets);
  std::vector<SetId> merged = filled(row_length, zero);
  for (std::size_t i = 0; i < stored_->count; ++i) merged[i % row_length] = sets.either(merged[i % row_length], all[i]);
  return Sketch(std::move(merged));
}

Sketch::Stored& Sketch::to_be_changed(std::span<const Entry> entries, std::size_t count) {
  if (is_uniform()) {
    stored_ = std::make_shared<Stored>(Stored{count, {}, {}, varies()});
    if (everywhere_ != zero) stored_->sets = {everywhere_};
  } else if (stored_.use_count() > 1) {
    stored_ = std::make_shared<Stored>(*stored_);
  }
  forget_constant();
  stored_->varies |= std::ranges::any_of(entries, [](const Entry& entry) { return entry.set > fixed; });
  return *stored_;
}

void Sketch::add(std::span<const Entry> entries, std::size_t count, Sets& sets) {
  if (entries.empty()) return;
  Stored& stored = to_be_changed(entries, count);
  if (has_only_entries() && stored.entries.size() + entries.size() < count) {
    stored.entries.insert(stored.entries.end(), entries.begin(), entries.end());
    return;
  }
  read(sets);
  for (const auto [position, set] : entries) stored.sets[position] = sets.either(stored.sets[position], set);
}

void Sketch::overwrite(std::span<const Entry> entries, std::size_t count, Sets& sets) {
  if (entries.empty()) return;
  Stored& stored = to_be_changed(entries, count);
  read(sets);
  for (const auto [position, set] : entries) stored.sets[position] = set;
}

}  // namespace tenon::sparsity
