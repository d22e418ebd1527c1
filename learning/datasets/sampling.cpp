// Which examples a data set has, and how they are drawn.
#include "learning/datasets/sampling.hpp"

#include <cmath>
#include <numeric>

#include "ops/build.hpp"

namespace tenon::datasets {
namespace {

template <class T>
std::vector<T> picked_from(const std::vector<T>& values, const Indices& indices) {
  std::vector<T> picked;
  if (values.empty()) return picked;
  picked.reserve(indices.size());
  for (const std::int64_t index : indices) picked.push_back(values[static_cast<std::size_t>(index)]);
  return picked;
}

Request through(const Indices& indices, Request request) {
  request.indices = picked_from(indices, request.indices);
  if (request.whole) request.whole = std::make_shared<const Request>(through(indices, *request.whole));
  return request;
}

void require_one_each(std::int64_t examples, std::int64_t count, std::string_view what) {
  if (count != examples) fail<ShapeError>("there are {} {} for {} examples", count, what, examples);
}

void require_random_access(const Contents& data) {
  if (data.is_stream) fail<Error>("a stream cannot be put in another order, except by its shuffle buffer");
}

void require_some_weight(const std::vector<double>& weights) {
  if (std::ranges::all_of(weights, [](double weight) { return weight == 0; }))
    fail<NumericError>("no example has a weight above 0");
}

// The members of each class, in the order given.
std::vector<Indices> classes_of(const Tensor& labels, const Indices& order) {
  require_one_each(std::ssize(order), labels.size(), "labels");
  const std::vector<double> values = labels.to_vector<double>();
  std::map<double, Indices> members;
  for (const std::int64_t index : order) {
    const double label = values[static_cast<std::size_t>(index)];
    if (std::isnan(label)) fail<NumericError>("the label of example {} is NaN", index);
    members[label].push_back(index);
  }
  std::vector<Indices> classes;
  for (auto& [label, indices] : members) classes.push_back(std::move(indices));
  return classes;
}

// How many each class gives towards `total`, by the method of largest remainders. None gives its last example.
Indices apportioned(const std::vector<Indices>& classes, std::int64_t examples, std::int64_t total) {
  Indices counts;
  std::vector<std::pair<double, std::size_t>> remainders;
  std::int64_t left = total;
  for (const Indices& members : classes) {
    const double share =
        static_cast<double>(members.size()) * static_cast<double>(total) / static_cast<double>(examples);
    const auto count = static_cast<std::int64_t>(share);
    if (count + 1 < std::ssize(members)) remainders.emplace_back(share - std::floor(share), counts.size());
    counts.push_back(count);
    left -= count;
  }
  std::ranges::sort(remainders, std::greater());
  for (const auto& [remainder, place] : remainders)
    if (left-- > 0) ++counts[place];
  return counts;
}

Contents filtered_stream(Contents data, const Indices& indices) {
  if (std::ranges::adjacent_find(indices, std::greater_equal()) != indices.end())
    fail<IndexError>("the indices of a stream's examples must rise");
  std::vector<bool> is_kept(static_cast<std::size_t>(data.size));
  for (const std::int64_t index : indices) is_kept[static_cast<std::size_t>(index)] = true;
  data.open = [open = data.open, is_kept = std::move(is_kept)](Reading reading) {
    reading.filters.insert(reading.filters.begin(), is_kept);
    return open(reading);
  };
  data.size = std::ssize(indices);
  return data;
}

Contents subset_of(Contents data, Indices indices) {
  for (const std::int64_t index : indices)
    if (index < 0 || index >= data.size) fail<IndexError>("there is no example {} among {}", index, data.size);
  if (data.is_stream) return filtered_stream(std::move(data), indices);
  const bool is_weighted = !data.weights.empty();
  data.size = std::ssize(indices);
  data.weights = picked_from(data.weights, indices);
  data.lengths = picked_from(data.lengths, indices);
  if (is_weighted) require_some_weight(data.weights);
  const auto kept = std::make_shared<const Indices>(std::move(indices));
  data.open = [open = data.open, kept](const Reading& reading) -> Loader {
    return [load = open(reading), kept](const Request& request) { return load(through(*kept, request)); };
  };
  data.types = [types = data.types, kept](const Request& sample) { return types(through(*kept, sample)); };
  return data;
}

}  // namespace

Dataset subset(const Dataset& dataset, std::vector<std::int64_t> indices) {
  const Site site("subset", Location{});
  return dataset_of(subset_of(contents_of(dataset), std::move(indices)));
}

Partition partition_of(std::int64_t examples, const SplitOptions& options) {
  if (!(options.validation > 0 && options.validation < 1))
    fail<Error>("the share for validation must be between 0 and 1, but is {}", options.validation);
  if (examples < 2) fail<ShapeError>("{} examples are too few to split", examples);
  const std::int64_t total =
      std::clamp<std::int64_t>(std::llround(options.validation * static_cast<double>(examples)), 1, examples - 1);

  std::mt19937_64 bits = random_bits(options.seed, std::numeric_limits<std::uint64_t>::max());  // No epoch's.
  const Indices order = permutation(examples, bits);
  const std::vector<Indices> classes =
      options.stratify ? classes_of(*options.stratify, order) : std::vector<Indices>{order};
  const Indices counts = apportioned(classes, examples, total);
  Indices training, validation;
  for (std::size_t i = 0; i < classes.size(); ++i) {
    validation.insert(validation.end(), classes[i].begin(), classes[i].begin() + counts[i]);
    training.insert(training.end(), classes[i].begin() + counts[i], classes[i].end());
  }
  if (validation.empty()) fail<ShapeError>("no two examples have the same label, so no class can be split");
  std::ranges::sort(training);
  std::ranges::sort(validation);
  return {std::move(training), std::move(validation)};
}

Split split(const Dataset& dataset, const SplitOptions& options) {
  const Site site("split", Location{});
  const Contents& data = contents_of(dataset);
  auto [training, validation] = partition_of(data.size, options);
  Contents unweighted = data;
  unweighted.weights.clear();
  unweighted.draws.reset();
  return {dataset_of(subset_of(data, std::move(training))),
          dataset_of(subset_of(std::move(unweighted), std::move(validation)))};
}

Dataset weighted(const Dataset& dataset, std::vector<double> weights, const SamplingOptions& options) {
  const Site site("weighted", Location{});
  Contents data = contents_of(dataset);
  require_random_access(data);
  require_one_each(data.size, std::ssize(weights), "weights");
  for (std::size_t i = 0; i < weights.size(); ++i)
    if (!std::isfinite(weights[i]) || weights[i] < 0)
      fail<NumericError>("weight {} is {}, but must be finite and not negative", i, weights[i]);
  require_some_weight(weights);
  if (const std::int64_t draws = options.draws.value_or(1); draws < 1)
    fail<ShapeError>("an epoch must have at least 1 draw, but has {}", draws);
  data.weights = std::move(weights);
  data.draws = options.draws;
  return dataset_of(std::move(data));
}

Dataset balanced(const Dataset& dataset, const Tensor& labels, const SamplingOptions& options) {
  const Site site("balanced", Location{});
  Indices all(static_cast<std::size_t>(dataset.size()));
  std::iota(all.begin(), all.end(), 0);
  std::vector<double> weights(all.size());
  for (const Indices& members : classes_of(labels, all))
    for (const std::int64_t index : members)
      weights[static_cast<std::size_t>(index)] = 1 / static_cast<double>(members.size());
  return weighted(dataset, std::move(weights), options);
}

Dataset balanced(const Dataset& dataset, const Indices& labels, const SamplingOptions& options) {
  return balanced(dataset, Tensor::from(labels, {std::ssize(labels)}), options);
}

Dataset by_length(const Dataset& dataset, std::vector<std::int64_t> lengths) {
  const Site site("by_length", Location{});
  Contents data = contents_of(dataset);
  require_random_access(data);
  require_one_each(data.size, std::ssize(lengths), "lengths");
  data.lengths = std::move(lengths);
  return dataset_of(std::move(data));
}

}  // namespace tenon::datasets
