// The order of an epoch. Checkpoints rely on it, so it uses nothing that differs between standard libraries: neither
// std::shuffle nor a distribution.
#pragma once

#include <random>

#include "learning/datasets/contents.hpp"

namespace tenon::datasets {

using Indices = std::vector<std::int64_t>;

std::mt19937_64 random_bits(std::uint64_t seed, std::uint64_t round);
Indices permutation(std::int64_t count, std::mt19937_64& bits);
// The seed of one of many things that a run's seed decides.
std::uint64_t seed_for(std::uint64_t seed, std::uint64_t turn);

// The examples that an epoch takes, in order. Only its last batch may be short.
Indices epoch_order(const Contents&, std::int64_t batch_size, bool shuffle, std::mt19937_64 bits);
// What that order, or a stream's, depends on besides the size of the data set and the options of its batches.
std::map<std::string, std::string> order_settings(const Contents&);

}  // namespace tenon::datasets
