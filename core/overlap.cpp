// Count up from the lowest byte of one array, and down from the highest byte of the other. They overlap if the two
// counts can meet, that is if the distance between those bytes is a sum of their strides, each taken a bounded number
// of times.
//
// Columns 0 and 1 of a u8[3, 4] run from byte 0 and to byte 9. Their stride of 4 may be taken up to 2 + 2 times, which
// never makes 9. The search tries the longest strides first, so for parts of one array it has next to no choices.
#include "core/overlap.hpp"

#include <algorithm>
#include <array>

namespace tenon {
namespace {

class Steps {
 public:
  // Those along each axis from `first_axis` on.
  void add_axes(const Array& array, std::size_t first_axis = 0) {
    for (std::size_t axis = first_axis; axis < array.shape.size(); ++axis)
      add(std::abs(array.strides[axis]) * size_of(array.dtype), array.shape[axis] - 1);
  }

  void add(std::int64_t length, std::int64_t most) {
    if (length == 0 || most == 0) return;
    const std::span known(steps_.data(), count_);
    if (const auto same = std::ranges::find(known, length, &Step::length); same != known.end()) {
      same->most += most;
    } else {
      steps_[count_++] = {length, most};
    }
    reach_ += length * most;
  }

  // The sum of them all.
  std::int64_t reach() const { return reach_; }

  bool can_make(std::int64_t distance) {
    std::ranges::sort(std::span(steps_.data(), count_), std::greater(), &Step::length);
    return distance >= 0 && distance <= reach_ && search(0, distance, reach_);
  }

 private:
  struct Step {
    std::int64_t length, most;
  };

  // The distance is within the reach of the steps from `next` on.
  bool search(std::size_t next, std::int64_t distance, std::int64_t reach) const {
    if (distance == 0) return true;
    const auto [length, most] = steps_[next];
    const std::int64_t rest = reach - length * most;
    for (std::int64_t taken = std::min(most, distance / length); taken >= 0 && distance - taken * length <= rest;
         --taken)
      if (search(next + 1, distance - taken * length, rest)) return true;
    return false;
  }

  std::array<Step, 2 * max_rank + 1> steps_{};
  std::size_t count_ = 0;
  std::int64_t reach_ = 0;
};

}  // namespace

bool overlap(const Array& a, const Array& b) {
  const Footprint of_a = footprint_of(a), of_b = footprint_of(b);
  if (of_a.bytes == 0 || of_b.bytes == 0) return false;
  Steps steps;
  steps.add_axes(a);
  steps.add_axes(b);
  steps.add(1, size_of(a.dtype) - 1 + size_of(b.dtype) - 1);  // Within the elements.
  const auto lowest = reinterpret_cast<std::intptr_t>(a.data) + of_a.start;
  const auto highest = reinterpret_cast<std::intptr_t>(b.data) + of_b.start + of_b.bytes - 1;
  return steps.can_make(highest - lowest);
}

// For each axis: whether the part at position 0 overlaps the parts at the later positions.
bool overlaps_itself(const Array& array) {
  if (is_dense(array.shape, array.strides)) return false;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (array.shape[axis] == 1) continue;
    const std::int64_t stride = std::abs(array.strides[axis]) * size_of(array.dtype);
    Steps steps;
    steps.add_axes(array, axis + 1);
    const std::int64_t part = steps.reach();
    steps.add_axes(array, axis + 1);
    steps.add(stride, array.shape[axis] - 2);
    if (steps.can_make(part - stride)) return true;
  }
  return false;
}

}  // namespace tenon
