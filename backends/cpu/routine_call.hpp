// What one run of a routine is given. The interpreter and machine code both take it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tenon::cpu {

// Part of one axis of a grid. It is not empty.
struct Range {
  std::int64_t first, count;
};

struct RoutineCall {
  std::byte* const* arrays;  // The first element of each of the caller's.
  const Range* box;          // The points to run, as a range for each axis.
  std::byte* scratch;
  const std::int64_t* sizes = nullptr;  // The parameters' values.
  // A failed check sets these.
  std::int64_t refusal = -1, position = 0;
};

}  // namespace tenon::cpu
