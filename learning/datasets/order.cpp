#include "learning/datasets/order.hpp"

#include <bit>
#include <numeric>

#include "ops/build.hpp"

namespace tenon::datasets {
namespace {

// Examples are sorted by length within pools of this many batches. A larger pool leaves less padding, but brings the
// same examples together more often.
constexpr std::int64_t batches_in_pool = 64;

// SplitMix64's output function, a bijection.
std::uint64_t scrambled(std::uint64_t bits) {
  bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27U) * 0x94D049BB133111EB;
  return bits ^ bits >> 31U;
}

Indices drawn_by_weight(const std::vector<double>& weights, std::int64_t draws, std::mt19937_64& bits) {
  const TrapsOff traps_off;
  const double largest = std::ranges::max(weights);  // Dividing by it keeps the total from 1 to the count.
  std::vector<double> totals;
  totals.reserve(weights.size());
  for (const double weight : weights) totals.push_back(weight / largest + (totals.empty() ? 0 : totals.back()));
  Indices order(static_cast<std::size_t>(draws));
  for (std::int64_t& index : order) {
    const double above_0_up_to_1 = static_cast<double>((bits() >> 11U) + 1) * 0x1p-53;
    index = std::ranges::lower_bound(totals, above_0_up_to_1 * totals.back()) - totals.begin();
  }
  return order;
}

// Sorts each pool by length, and then shuffles the full batches, so that length has no trend through the epoch.
Indices grouped_by_length(Indices order, const Indices& lengths, std::int64_t batch_size, std::mt19937_64& bits) {
  const std::int64_t count = std::ssize(order), pool = batches_in_pool * batch_size;
  for (std::int64_t start = 0; start < count; start += pool)
    std::ranges::stable_sort(order.begin() + start, order.begin() + std::min(start + pool, count), {},
                             [&](std::int64_t index) { return lengths[static_cast<std::size_t>(index)]; });
  Indices grouped = order;
  auto place = grouped.begin();
  for (const std::int64_t batch : permutation(count / batch_size, bits))
    place = std::copy_n(order.begin() + batch * batch_size, batch_size, place);
  return grouped;
}

template <class T>
std::string digest_of(const std::vector<T>& values) {
  std::uint64_t digest = 0;
  for (const T value : values) digest = seed_for(digest, std::bit_cast<std::uint64_t>(value));
  return fmt::format("{:016x}", digest);
}

}  // namespace

std::mt19937_64 random_bits(std::uint64_t seed, std::uint64_t round) {
  std::seed_seq seeds{seed & 0xFFFFFFFFU, seed >> 32U, round & 0xFFFFFFFFU, round >> 32U};
  return std::mt19937_64(seeds);
}

Indices permutation(std::int64_t count, std::mt19937_64& bits) {
  Indices order(static_cast<std::size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t left = order.size(); left > 1; --left) std::swap(order[left - 1], order[bits() % left]);
  return order;
}

std::uint64_t seed_for(std::uint64_t seed, std::uint64_t turn) {
  return scrambled(scrambled(seed) + (turn + 1) * 0x9E3779B97F4A7C15);
}

Indices epoch_order(const Contents& data, std::int64_t batch_size, bool shuffle, std::mt19937_64 bits) {
  Indices order = data.weights.empty() ? permutation(data.size, bits)
                                       : drawn_by_weight(data.weights, data.draws.value_or(data.size), bits);
  if (!shuffle || data.lengths.empty()) return order;
  return grouped_by_length(std::move(order), data.lengths, batch_size, bits);
}

std::map<std::string, std::string> order_settings(const Contents& data) {
  std::map<std::string, std::string> settings;
  if (!data.weights.empty()) settings["weights"] = digest_of(data.weights);
  if (!data.lengths.empty()) settings["lengths"] = digest_of(data.lengths);
  if (data.is_stream) settings["shuffle_buffer"] = std::to_string(data.shuffle_buffer);
  return settings;
}

}  // namespace tenon::datasets
