// Small data sets whose batches say which examples they hold.
#pragma once

#include <algorithm>
#include <numeric>

#include "support/check.hpp"

namespace tenon::testing {

using Ids = std::vector<std::int64_t>;

inline Ids count_to(std::int64_t count) {
  Ids ids(static_cast<std::size_t>(count));
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}
inline Tensor tensor_with(const Ids& ids) { return Tensor::from(ids, {std::ssize(ids)}); }
inline Tensor id(std::int64_t value) { return Tensor::scalar<std::int64_t>(value); }
inline Ids ids_in(const Tensor& tensor) { return tensor.to_vector<std::int64_t>(); }
inline Ids sorted(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

// Each example is its index and its seed.
inline datasets::Dataset numbered(std::int64_t count) {
  return datasets::from_examples(count, [](std::int64_t index, std::uint64_t seed) {
    return Tensors{id(index), id(static_cast<std::int64_t>(seed))};
  });
}

// The elements of one tensor, over all the batches of an epoch.
inline Ids epoch_of(const train::Batches& batches, std::int64_t epoch, std::size_t tensor = 0) {
  Ids ids;
  for (std::int64_t step = 0; step < batches.per_epoch(); ++step)
    std::ranges::copy(ids_in(batches.at(epoch * batches.per_epoch() + step)[tensor]), std::back_inserter(ids));
  return ids;
}

}  // namespace tenon::testing
