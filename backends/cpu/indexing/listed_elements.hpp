// Single elements of a vector, at positions that lie in one dense list: the effects of each row's group, a histogram.
// Each takes about a cycle, so any bookkeeping for a more general layout would be most of the time.
#pragma once

#include "core/dtypes.hpp"
#include "runtime/plan/kernel.hpp"

namespace tenon::cpu {

// The nearest position in [0, extent). Nearly always it is the one given, so a branch costs less than two selections.
inline std::int64_t clamped_position(std::int64_t position, std::int64_t extent) {
  if (static_cast<std::uint64_t>(position) < static_cast<std::uint64_t>(extent)) [[likely]]
    return position;
  return position < 0 ? 0 : extent - 1;
}

// Copies the positions, and says whether all are in [0, extent).
bool copy_if_in_range(const std::int64_t* given, std::int64_t count, std::int64_t extent, std::int64_t* copy,
                      const Workers& workers);

template <class T>
void gather_listed(const T* table, std::int64_t extent, const std::int64_t* positions, std::int64_t count, T* result) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i) result[i] = table[clamped_position(positions[i], extent)];
}

// Adds booleans to a vector of `room`. That is how a gradient learns which elements a gather has read.
void mark_listed(const std::int64_t* positions, const bool* values, std::int64_t count, bool* result, std::int64_t room,
                 const Workers& workers);

// Adds `count` floats to a vector of `room`. Slices of the list have totals of their own, in f64, so that threads can
// share it. Their number follows from the sizes alone.
class ListedSums {
 public:
  ListedSums(std::int64_t count, std::int64_t room);

  // Otherwise the totals would be most of the work, and RowSums does better.
  static bool suits(std::int64_t count, std::int64_t room, DType dtype);
  std::int64_t scratch_bytes(DType dtype) const;
  template <class T>
  void add(const std::int64_t* positions, const T* values, T* result, std::byte* scratch, const Workers& workers) const;

 private:
  std::int64_t count_, room_, slices_;
  std::int64_t slice_stride_;  // No two slices share a cache line.
};

}  // namespace tenon::cpu
