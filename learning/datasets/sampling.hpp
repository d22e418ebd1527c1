// The partition behind `split`, for whatever else has examples to share out.
#pragma once

#include "learning/datasets/order.hpp"

namespace tenon::datasets {

// Each in rising order.
struct Partition {
  Indices training, validation;
};
Partition partition_of(std::int64_t examples, const SplitOptions&);

}  // namespace tenon::datasets
