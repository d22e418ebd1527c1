// Sources of examples, for `train::Batches` and `train::Trainer`.
#pragma once

#include <tenon/var.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon::datasets {

/// The examples that a batch is to hold.
struct Request {
  std::vector<std::int64_t> indices;
  /// One for each example, for any random change to it. It depends only on the run's seed and the example's turn.
  std::vector<std::uint64_t> seeds;
};

/// A cheap handle on some examples.
class Dataset {
 public:
  /// `batch` gives tensors whose axis 0 counts the examples asked for. Several threads may call it at once.
  Dataset(std::int64_t size, std::function<Tensors(const Request&)> batch);

  /// The number of examples.
  std::int64_t size() const;
  /// Those examples, now.
  Tensors batch(const Request&) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace tenon::datasets
#pragma GCC visibility pop
