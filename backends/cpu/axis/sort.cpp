// Stable sorting along an axis. Values become unsigned keys, so that one order serves every dtype and direction.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>

#include "backends/cpu/axis/along_axis.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/dtypes.hpp"

namespace tenon::cpu {
namespace {

// No two entries of a line are equal, so any way of sorting them is stable.
struct Entry {
  std::uint64_t key;
  std::int64_t position;

  bool operator<(const Entry& other) const { return key != other.key ? key < other.key : position < other.position; }
};

// Keys use the low sizeof(T) bytes. All NaNs get the greatest, and both zeros the same.
template <class T>
std::uint64_t key_of(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << (8 * sizeof(T) - 1);
  if constexpr (std::floating_point<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    const std::uint64_t bits = std::bit_cast<Bits>(value), magnitude = bits & (sign - 1);
    if (magnitude > std::bit_cast<Bits>(std::numeric_limits<T>::infinity())) return sign + (sign - 1);
    const std::uint64_t negative = bits / sign;
    return sign + ((magnitude ^ -negative) + negative);
  } else {
    return static_cast<std::uint64_t>(value) + (std::is_signed_v<T> ? sign : 0);
  }
}

// Sorts by one byte at a time, back and forth between the two spans, and returns the one with the result.
std::span<Entry> radix_sort(std::span<Entry> entries, std::span<Entry> spare, std::size_t key_bytes) {
  for (std::size_t shift = 0; shift < 8 * key_bytes; shift += 8) {
    const auto digit = [shift](const Entry& entry) { return (entry.key >> shift) & 0xFFU; };
    std::array<std::size_t, 256> places{};
    for (const Entry& entry : entries) ++places[digit(entry)];
    if (places[digit(entries.front())] == entries.size()) continue;
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
    for (const Entry& entry : entries) spare[places[digit(entry)]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

std::span<Entry> sort_entries(std::span<Entry> entries, std::span<Entry> spare, std::size_t key_bytes) {
  if (entries.size() > tuning::sort::radix_entries_per_byte * key_bytes) return radix_sort(entries, spare, key_bytes);
  // Counting the entries ahead of each is quadratic, but it has no branches to mispredict.
  for (std::size_t i = 0; i < entries.size(); ++i) {
    std::size_t rank = 0;
    for (std::size_t j = 0; j < i; ++j) rank += entries[j].key <= entries[i].key;
    for (std::size_t j = i + 1; j < entries.size(); ++j) rank += entries[j].key < entries[i].key;
    spare[rank] = entries[i];
  }
  return spare;
}

// `heap` holds the first entries of a line. Each later one that belongs among them displaces the greatest.
template <class EntryAt>
std::span<Entry> select_least(std::span<Entry> heap, std::int64_t length, const EntryAt& entry_at) {
  std::make_heap(heap.begin(), heap.end());
  for (std::int64_t position = std::ssize(heap); position < length; ++position) {
    const Entry entry = entry_at(position);
    if (entry.key >= heap.front().key) continue;
    std::pop_heap(heap.begin(), heap.end());
    heap.back() = entry;
    std::push_heap(heap.begin(), heap.end());
  }
  std::sort_heap(heap.begin(), heap.end());
  return heap;
}

template <class T>
Kernel typed_argsort_kernel(const AxisShape& shape, bool descending, std::int64_t count) {
  const bool selects = tuning::sort::selection_ratio * count <= shape.length;
  const std::int64_t kept = selects ? count : shape.length;
  const std::uint64_t flip = descending ? ~std::uint64_t{0} : 0;
  const auto sort_line = [=](const T* x, Entry* scratch, std::int64_t* y) {
    const auto entry_at = [=](std::int64_t i) { return Entry{key_of(x[i * shape.inner]) ^ flip, i}; };
    for (std::int64_t i = 0; i < kept; ++i) scratch[i] = entry_at(i);
    const std::span entries(scratch, scratch + kept);
    const Entry* sorted = selects ? select_least(entries, shape.length, entry_at).data()
                                  : sort_entries(entries, {scratch + kept, entries.size()}, sizeof(T)).data();
    for (std::int64_t i = 0; i < count; ++i) y[i * shape.inner] = sorted[i].position;
  };
  const auto run = [=](const Launch& launch) {
    const std::int64_t line_cost = tuning::sort::read_cost * shape.length + tuning::sort::sort_cost * kept;
    parallel_ranges(launch.workers, shape.outer * shape.inner, line_cost,
                    [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
                      for (std::int64_t line = first; line < last; ++line) {
                        const std::int64_t column = line % shape.inner, start = line - column;
                        sort_line(launch.operand<T>(0) + start * shape.length + column,
                                  reinterpret_cast<Entry*>(scratch),
                                  launch.operand<std::int64_t>(1) + start * count + column);
                      }
                    });
  };
  return {.run = run, .worker_scratch_bytes = 2 * kept * std::int64_t{sizeof(Entry)}};
}

}  // namespace

Kernel argsort_kernel(const AxisShape& shape, bool descending, std::int64_t count) {
  if (count == 0) return {[](const Launch&) {}};
  return with_type(shape.dtype, [&]<class T>(T) { return typed_argsort_kernel<T>(shape, descending, count); });
}

}  // namespace tenon::cpu
