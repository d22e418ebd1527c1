// Adds rows to the places that they are meant for. The rows are first sorted by place, so that each place has one
// writer, and its total stays in registers.
#pragma once

#include "core/function_ref.hpp"
#include "runtime/plan/kernel.hpp"

namespace tenon::cpu {

template <class T>
struct RowsToAdd {
  const std::int64_t* places;   // For each row, the row of `result` that it is added to.
  const std::int64_t* offsets;  // For each row, where it starts in `table`. Null if they lie there in order.
  const T* table;
  const T* weights;  // For each row, `weight_step` apart. Null for none.
  std::int64_t weight_step;
  T* result;

  const T* elements_of(std::int64_t row, std::int64_t width) const {
    return table + (offsets != nullptr ? offsets[row] : row * width);
  }
  T weight_of(std::int64_t row) const { return weights != nullptr ? weights[row * weight_step] : 1; }
};

// For `count` rows of `width` floats, and a result of `room` rows.
class RowSums {
 public:
  RowSums(std::int64_t count, std::int64_t room, std::int64_t width);

  std::int64_t scratch_bytes() const;
  // The rows of each place are summed and then added once, or a large total would round each small one away.
  template <class T>
  void add(const RowsToAdd<T>& rows, std::byte* scratch, const Workers& workers) const;

 private:
  std::int64_t count_, width_;
  bool is_hashed_;  // If there are far more places than rows. Otherwise each place is its own group.
  std::int64_t groups_;
};

}  // namespace tenon::cpu
