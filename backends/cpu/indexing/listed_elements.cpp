#include "backends/cpu/indexing/listed_elements.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "backends/cpu/parallel.hpp"

namespace tenon::cpu {
namespace {

// A slice has at least this many values for each of its totals, which must be cleared and then added up.
constexpr std::int64_t values_per_total = 16, most_slices = 32;

// Whether totals would cost about as much as the values. An f64 result then serves as its own.
bool is_sparse(std::int64_t count, std::int64_t room) { return count < 4 * room; }

// Data is often sorted by position, and then each addition would wait for the last. So distant parts take turns.
template <class T>
void add_to_totals(const std::int64_t* positions, const T* values, std::int64_t count, double* totals,
                   std::int64_t room) {
  constexpr std::int64_t parts = 4;
  const auto add = [=](std::int64_t i) { totals[clamped_position(positions[i], room)] += double{values[i]}; };
  const std::int64_t length = count / parts;
  for (std::int64_t i = 0; i < length; ++i)
    for (std::int64_t part = 0; part < parts; ++part) add(part * length + i);
  for (std::int64_t i = parts * length; i < count; ++i) add(i);
}

}  // namespace

bool copy_if_in_range(const std::int64_t* given, std::int64_t count, std::int64_t extent, std::int64_t* copy,
                      const Workers& workers) {
  std::atomic<bool> all_in_range = true;
  parallel_ranges(workers, count, 1, [=, &all_in_range](std::int64_t first, std::int64_t last, std::byte*) {
    // With no branch and no comparison, any instruction set does this in vectors.
    const auto most = static_cast<std::uint64_t>(extent - 1);
    const std::int64_t* from = given;
    std::int64_t* to = copy;
    std::uint64_t signs = 0;
#pragma GCC unroll 4
    for (std::int64_t i = first; i < last; ++i) {
      const auto bits = static_cast<std::uint64_t>(to[i] = from[i]);
      signs |= bits | (most - bits);
    }
    if (signs >> 63 != 0) all_in_range = false;
  });
  return all_in_range;
}

void mark_listed(const std::int64_t* positions, const bool* values, std::int64_t count, bool* result, std::int64_t room,
                 const Workers& workers) {
  // Threads may meet at a place. Reading it first keeps them from taking its cache line from each other.
  const auto mark = [=](std::int64_t first, std::int64_t last) {
#pragma GCC unroll 4
    for (std::int64_t i = first; i < last; ++i) {
      const std::atomic_ref place(result[clamped_position(positions[i], room)]);
      if (!place.load(std::memory_order_relaxed)) [[unlikely]]
        if (values[i]) place.store(true, std::memory_order_relaxed);
    }
  };
  // Shuffled positions reach every place within about room * log(room) of them, and the rest then change nothing. Until
  // then most of them are new, so a branch on that would often be mispredicted.
  const auto log_room = static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(room)));
  const std::int64_t probed = std::min(count, room * (log_room + 1));
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < probed; ++i) result[clamped_position(positions[i], room)] |= values[i];
  if (probed == count || std::find(result, result + room, false) == result + room) return;
  parallel_ranges(workers, count - probed, 2,
                  [&](std::int64_t first, std::int64_t last, std::byte*) { mark(probed + first, probed + last); });
}

ListedSums::ListedSums(std::int64_t count, std::int64_t room)
    : count_(count),
      room_(room),
      slices_(static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(
          std::clamp<std::int64_t>(count / std::max(elements_per_task, values_per_total * room), 1, most_slices))))),
      slice_stride_(round_up(room, buffer_alignment / size_of(f64))) {}

bool ListedSums::suits(std::int64_t count, std::int64_t room, DType dtype) { return dtype == f64 || 2 * count > room; }

std::int64_t ListedSums::scratch_bytes(DType dtype) const {
  return dtype == f64 && is_sparse(count_, room_) ? 0 : slices_ * slice_stride_ * size_of(f64);
}

template <class T>
void ListedSums::add(const std::int64_t* positions, const T* values, T* result, std::byte* scratch,
                     const Workers& workers) const {
  if constexpr (std::same_as<T, double>)
    if (is_sparse(count_, room_)) return add_to_totals(positions, values, count_, result, room_);
  auto* totals = reinterpret_cast<double*>(scratch);
  parallel_for(workers, slices_, [&](std::int64_t slice, std::byte*) {
    const std::int64_t first = count_ * slice / slices_, last = count_ * (slice + 1) / slices_;
    double* own = totals + slice * slice_stride_;
    std::fill_n(own, room_, -0.0);
    add_to_totals(positions + first, values + first, last - first, own, room_);
  });
  for (std::int64_t slice = 1; slice < slices_; ++slice)
    std::transform(totals, totals + room_, totals + slice * slice_stride_, totals, std::plus<>());
  std::transform(totals, totals + room_, result, result, [](double total, T old) { return T(old + total); });
}

template void ListedSums::add(const std::int64_t*, const float*, float*, std::byte*, const Workers&) const;
template void ListedSums::add(const std::int64_t*, const double*, double*, std::byte*, const Workers&) const;

}  // namespace tenon::cpu
