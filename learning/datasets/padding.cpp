// Batches of examples whose lengths differ.
#include "core/array.hpp"
#include "learning/datasets/order.hpp"
#include "learning/datasets/prefetcher.hpp"
#include "ops/build.hpp"

namespace tenon::datasets {
namespace {

// A named extent that differs between examples.
struct Ragged {
  std::string name;
  std::vector<std::size_t> tensors = {};  // It is the first axis of these.
  Indices lengths = {};                   // For each example, or empty.
  std::int64_t longest = std::numeric_limits<std::int64_t>::max();

  std::int64_t length_of(const Tensors& example, std::int64_t index) const {
    for (const std::size_t i : tensors) {
      if (i >= example.size() || example[i].shape().empty())
        fail<ShapeError>("padded: example {} has no tensor {} with an axis to pad", index, i);
      if (const std::int64_t first = example[tensors[0]].shape()[0]; example[i].shape()[0] != first)
        fail<ShapeError>("padded: in example {}, {} is {} in tensor {} but {} in tensor {}; give them two names", index,
                         name, first, tensors[0], example[i].shape()[0], i);
    }
    const std::int64_t length = example[tensors[0]].shape()[0];
    if (!lengths.empty() && length > lengths[static_cast<std::size_t>(index)])
      fail<ShapeError>("padded: in example {}, {} is {}, but was said to be {}", index, name, length,
                       lengths[static_cast<std::size_t>(index)]);
    return length;
  }
};

// In the order in which the names first appear.
std::vector<Ragged> ragged_extents(const std::vector<std::string>& names) {
  std::vector<Ragged> extents;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    if (names[i] == "batch") fail<ShapeError>("the name \"batch\" is kept for the axis of examples");
    auto extent = std::ranges::find(extents, names[i], &Ragged::name);
    if (extent == extents.end()) extent = extents.insert(extent, {names[i]});
    extent->tensors.push_back(i);
  }
  if (extents.empty()) fail<ShapeError>("`names` names no tensor to pad");
  return extents;
}

Tensor lengthened(const Tensor& part, std::int64_t length, double fill) {
  Tensor longer = Tensor::full(with_item(part.shape(), 0, length), fill, part.dtype());
  copy_elements(longer.slice(0, 0, part.shape()[0]), part);
  return longer;
}

class Padding {
 public:
  Padding(const Contents& data, PaddingOptions options)
      : extents_(ragged_extents(options.names)), fills_(std::move(options.fills)), multiple_(options.multiple) {
    if (multiple_ < 1) fail<ShapeError>("`multiple` must be at least 1, but is {}", multiple_);
    fills_.resize(std::max(fills_.size(), options.names.size()));
    if (options.lengths.empty()) return;
    if (data.is_stream) fail<Error>("the lengths of a stream's examples cannot be given beforehand");
    if (options.lengths.size() != extents_.size())
      fail<ShapeError>("there are {} lists of lengths for {} names", options.lengths.size(), extents_.size());
    for (Ragged& extent : extents_) {
      extent.lengths = std::move(options.lengths[extent.name]);
      if (std::ssize(extent.lengths) != data.size)
        fail<ShapeError>("there are {} lengths called {} for {} examples", extent.lengths.size(), extent.name,
                         data.size);
      extent.longest = 1;
      for (const std::int64_t length : extent.lengths) {
        if (length < 0) fail<ShapeError>("an example cannot have the length {}", length);
        extent.longest = std::max(extent.longest, length);
      }
    }
  }

  bool knows_lengths() const { return !extents_[0].lengths.empty(); }

  Indices total_lengths() const {
    Indices totals(extents_[0].lengths.size());
    for (const Ragged& extent : extents_) std::ranges::transform(totals, extent.lengths, totals.begin(), std::plus());
    return totals;
  }

  ExampleTypes types(ExampleTypes types) const {
    for (const Ragged& extent : extents_)
      for (const std::size_t i : extent.tensors) {
        if (i >= types.size() || types[i].shape.empty())
          fail<ShapeError>("padded: the examples have no tensor {} with an axis to pad", i);
        types[i].shape[0] = extent.name;
      }
    for (const Ragged& extent : extents_) types.push_back({boolean, {extent.name}});
    return types;
  }

  Tensors batch(const Loader& load, const Request& request) const {
    const Request& whole = request.whole ? *request.whole : request;
    // Without their lengths, the other ranks' examples must be loaded to be measured.
    const std::vector<Tensors> examples = one_by_one(load, knows_lengths() ? request : whole);
    const auto first = static_cast<std::size_t>(knows_lengths() || !request.whole ? 0 : request.first);
    Indices padded_lengths;
    for (const Ragged& extent : extents_) padded_lengths.push_back(padded_length(extent, whole.indices, examples));
    return stacked(request.indices, [&](std::size_t row) {
      return padded_example(examples[first + row], request.indices[row], padded_lengths);
    });
  }

 private:
  static std::vector<Tensors> one_by_one(const Loader& load, const Request& request) {
    std::vector<Tensors> examples;
    for (std::size_t row = 0; row < request.indices.size(); ++row) {
      stop_if_abandoned();
      examples.push_back(load({{request.indices[row]}, {request.seeds[row]}}));
      for (Tensor& part : examples.back()) part = part.reshape(part_of(part.shape(), 1));
    }
    return examples;
  }

  // Rounding up never passes the longest example, which may be all that a model has positions for.
  std::int64_t padded_length(const Ragged& extent, const Indices& whole, const std::vector<Tensors>& examples) const {
    std::int64_t length = 1;
    for (std::size_t row = 0; row < whole.size(); ++row)
      length = std::max(length, knows_lengths() ? extent.lengths[static_cast<std::size_t>(whole[row])]
                                                : extent.length_of(examples[row], whole[row]));
    return std::min(length <= multiple_ ? multiple_ : round_up(length, multiple_), extent.longest);
  }

  Tensors padded_example(const Tensors& example, std::int64_t index, const Indices& padded_lengths) const {
    Tensors padded = example;
    for (std::size_t k = 0; k < extents_.size(); ++k) {
      const Tensor is_real = Tensor::full({extents_[k].length_of(example, index)}, 1, boolean);
      for (const std::size_t i : extents_[k].tensors) padded[i] = lengthened(example[i], padded_lengths[k], fills_[i]);
      padded.push_back(lengthened(is_real, padded_lengths[k], 0));
    }
    return padded;
  }

  std::vector<Ragged> extents_;
  std::vector<double> fills_;
  std::int64_t multiple_;
};

}  // namespace

Dataset padded(const Dataset& dataset, PaddingOptions options) {
  const Site site("padded", Location{});
  Contents data = contents_of(dataset);
  const bool groups_by_length = options.by_length;
  const auto padding = std::make_shared<const Padding>(data, std::move(options));
  if (groups_by_length && padding->knows_lengths()) data.lengths = padding->total_lengths();
  data.is_in_memory = false;
  data.open = [open = data.open, padding](const Reading& reading) -> Loader {
    return std::bind_front(&Padding::batch, padding, open(reading));
  };
  data.types = [types = data.types, padding](const Request& sample) { return padding->types(types(sample)); };
  return dataset_of(std::move(data));
}

Dataset padded(std::vector<Tensors> examples, PaddingOptions options) {
  const Site site("padded", Location{});
  const std::int64_t size = std::ssize(examples);
  for (const Ragged& extent : ragged_extents(options.names)) {
    Indices lengths;
    for (const Tensors& example : examples) lengths.push_back(extent.length_of(example, std::ssize(lengths)));
    options.lengths[extent.name] = std::move(lengths);
  }
  auto example = [all = std::move(examples)](std::int64_t index) { return all[static_cast<std::size_t>(index)]; };
  return padded(from_examples(size, std::move(example)), std::move(options));
}

}  // namespace tenon::datasets
