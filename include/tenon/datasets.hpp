// Sources of examples, for `train::Batches` and `train::Trainer`.
#pragma once

#include <tenon/var.hpp>

#include <filesystem>
#include <functional>

namespace tenon::detail {
struct DatasetAccess;
struct DatasetContents;
}  // namespace tenon::detail

#pragma GCC visibility push(default)
namespace tenon::datasets {

/// The examples that a batch is to hold.
struct Request {
  std::vector<std::int64_t> indices;
  /// One for each example, for any random change to it. It depends only on the run's seed and the example's turn.
  std::vector<std::uint64_t> seeds = {};
  /// Set if this is one rank's share of a batch. A loader that pads should pad as it would for the whole.
  std::shared_ptr<const Request> whole = {};
  std::int64_t first = 0;  ///< Where the share starts in the whole.
};

/// Options of a `Dataset`, and of the functions that make one from a callback.
struct DatasetOptions {
  ByName _ = {};
  /// Those of one example: `{{f32, {"length", 3}}, {i64, {}}}`. An extent with a name may differ between batches.
  /// If they are left out, one example is loaded to find them.
  std::vector<TensorType> types = {};
};

/// A cheap handle on some examples.
class Dataset {
 public:
  /// `batch` gives tensors whose axis 0 counts the examples asked for. Several threads may call it at once.
  Dataset(std::int64_t size, std::function<Tensors(const Request&)> batch, DatasetOptions = {});
  /// Keeps an object with the const members `size()`, and `batch(request)` or `batch(indices)`.
  template <class Source>
    requires(!std::derived_from<Source, Dataset>) &&
            (requires(const Source& source, const Request& request) { source.batch(request); } ||
             requires(const Source& source, const Request& request) { source.batch(request.indices); })
  Dataset(Source source, DatasetOptions options = {})
      : Dataset(over(std::make_shared<const Source>(std::move(source)), std::move(options))) {}

  /// The number of examples.
  std::int64_t size() const;
  /// Those examples, now. If the request has no seeds, each example has its index as one.
  Tensors batch(const Request&) const;

 private:
  friend struct detail::DatasetAccess;
  explicit Dataset(std::shared_ptr<const detail::DatasetContents> contents) : contents_(std::move(contents)) {}

  template <class Source>
  static Dataset over(const std::shared_ptr<const Source>& source, DatasetOptions options) {
    const auto load = [source](const Request& request) -> Tensors {
      if constexpr (requires { source->batch(request); })
        return source->batch(request);
      else
        return source->batch(request.indices);
    };
    return {static_cast<std::int64_t>(source->size()), load, std::move(options)};
  }

  std::shared_ptr<const detail::DatasetContents> contents_;
};

// ---- Sources ----

/// Tensors whose axis 0 counts the same examples. They are not copied. Mapped ones are read from their files.
Dataset from_tensors(const Tensors&);
/// A tensor from each file, or for each name. Only a batch's rows are read, and they are converted as `load` would.
Dataset from_npy(const std::vector<std::filesystem::path>&);
Dataset from_safetensors(const std::filesystem::path&, const std::vector<std::string>& names);

/// Stacks what `example` gives for each index and seed. Several threads may call it at once.
Dataset from_examples(std::int64_t size, std::function<Tensors(std::int64_t index, std::uint64_t seed)> example,
                      DatasetOptions = {});
Dataset from_examples(std::int64_t size, std::function<Tensors(std::int64_t index)> example, DatasetOptions = {});

/// Gives the next example, or nothing at the end.
using Stream = std::function<std::optional<Tensors>()>;
/// Options of `from_stream`.
struct StreamOptions {
  ByName _ = {};
  /// The examples in an epoch. If it is left out, one pass is read to count them, so the stream must have an end.
  std::optional<std::int64_t> size = {};
  /// When batches are shuffled, each example is drawn from a buffer of this many that have been read.
  std::int64_t shuffle_buffer = 0;
  std::vector<TensorType> types = {};  ///< As in `DatasetOptions`.
};
/// Examples that can only be read in order. `open` starts a pass, and is called again when one ends or must be
/// replayed. The same seed must give the same examples, and every pass as many.
Dataset from_stream(std::function<Stream(std::uint64_t seed)> open, StreamOptions = {});

// ---- Data sets made of others ----

/// Passes each batch through a function, on the thread that loads it. Unless the types are given, a result has the
/// named extents of the tensor whose place and rank it has.
Dataset map(const Dataset&, std::function<Tensors(const Tensors& batch, const Request&)>, DatasetOptions = {});
Dataset map(const Dataset&, std::function<Tensors(const Tensors& batch)>, DatasetOptions = {});

/// Those examples, in that order. For a stream the indices must rise.
Dataset subset(const Dataset&, std::vector<std::int64_t> indices);

/// Options of `split`.
struct SplitOptions {
  ByName _ = {};
  double validation = 0.1;  ///< Its share of the examples. Each part gets at least one.
  std::uint64_t seed = 0;
  /// A label for each example. Each class is then split in that proportion, and keeps an example for training.
  std::optional<Tensor> stratify = {};
};
/// What `split` gives.
struct Split {
  Dataset training, validation;
};
/// Two random subsets, each in the original order. Only the training part keeps any weights.
Split split(const Dataset&, const SplitOptions& = {});

/// Options of `weighted` and `balanced`.
struct SamplingOptions {
  ByName _ = {};
  std::optional<std::int64_t> draws = {};  ///< In an epoch. The default is the number of examples.
};
/// An epoch draws examples with replacement, in proportion to their weights, whether or not its batches are shuffled.
Dataset weighted(const Dataset&, std::vector<double> weights, const SamplingOptions& = {});
/// The same, with weights that make every class as likely.
Dataset balanced(const Dataset&, const Tensor& labels, const SamplingOptions& = {});
Dataset balanced(const Dataset&, const std::vector<std::int64_t>& labels, const SamplingOptions& = {});

/// When batches are shuffled, each holds examples whose lengths are alike. For a data set that does its own padding.
Dataset by_length(const Dataset&, std::vector<std::int64_t> lengths);

/// Options of `padded`.
struct PaddingOptions {
  ByName _ = {};
  /// For each tensor of an example in turn, a name for the length of its first axis. One with "" or none is not padded.
  std::vector<std::string> names = {"length"};
  std::vector<double> fills = {};  ///< What each tensor in turn is padded with. The default is 0.
  /// For each name, every example's length, or a bound on it. Without them, batches cannot be made by length.
  std::map<std::string, std::vector<std::int64_t>> lengths = {};
  std::int64_t multiple = 8;  ///< A batch's length is rounded up to one of this, but not past the longest in `lengths`.
  bool by_length = true;
};
/// Asks for examples one at a time, and pads them at their ends to the longest in the batch. After their tensors comes
/// a mask for each name, `boolean[batch, length]`, which is false in the padding.
Dataset padded(const Dataset&, PaddingOptions = {});
/// The same, for examples in memory. It finds their lengths itself.
Dataset padded(std::vector<Tensors> examples, PaddingOptions = {});

}  // namespace tenon::datasets
#pragma GCC visibility pop
