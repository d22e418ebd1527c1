// Whether strided arrays share memory. The answers are exact, and nothing here allocates.
#pragma once

#include "core/array.hpp"

namespace tenon {

// Both lie on one device. Two columns of a matrix interleave, but do not overlap.
bool overlap(const Array& a, const Array& b);
// Whether two indices give one element, as with a stride of 0.
bool overlaps_itself(const Array& array);

}  // namespace tenon
