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

/// Tensors whose axis 0 counts the same examples. They are not copied.
Dataset from_tensors(Tensors);
/// Stacks what `example` gives for each index and seed. Several threads may call it at once.
Dataset from_examples(std::int64_t size, std::function<Tensors(std::int64_t index, std::uint64_t seed)> example,
                      DatasetOptions = {});
Dataset from_examples(std::int64_t size, std::function<Tensors(std::int64_t index)> example, DatasetOptions = {});

// ---- Data sets made of others ----

/// Passes each batch through a function, on the thread that loads it. Unless the types are given, a result has the
/// named extents of the tensor whose place and rank it has.
Dataset map(const Dataset&, std::function<Tensors(const Tensors& batch, const Request&)>, DatasetOptions = {});
Dataset map(const Dataset&, std::function<Tensors(const Tensors& batch)>, DatasetOptions = {});

}  // namespace tenon::datasets
#pragma GCC visibility pop
