// Minibatches.
#pragma once

#include <tenon/datasets.hpp>
#include <tenon/distributed.hpp>

#pragma GCC visibility push(default)
namespace tenon::train {

/// Options of `Batches`.
struct BatchOptions {
  ByName _ = {};
  std::int64_t size = 32;  ///< The last batch of an epoch has what is left.
  bool shuffle = true;     ///< Each epoch has an order of its own, decided by the seed.
  std::uint64_t seed = 0;
  /// Background threads that prepare the next batches. The order does not depend on them. Tensors in memory use none,
  /// and a stream at most one.
  int workers = 2;
  /// Each gets a consecutive share of every batch. The shares are as even as can be, and may be empty.
  distributed::Group ranks = {};
};

/// Cuts a data set, or tensors whose axis 0 counts the same examples, into batches. It does not copy the data, and its
/// own copies share one position.
class Batches {
 public:
  /// The tensors may have any dtypes and ranks.
  explicit Batches(Tensors data, BatchOptions = {});
  explicit Batches(const datasets::Dataset&, BatchOptions = {});

  /// The number of batches in an epoch.
  std::int64_t per_epoch() const;
  /// The batch for a step, which counts from 0 through all the epochs. The position stays as it is.
  /// What a loader throws comes out here, and asking again tries again. Several threads may ask at once.
  Tensors at(std::int64_t step) const;
  /// The number of examples in a step's batch, over all the ranks.
  std::int64_t size_at(std::int64_t step) const;
  /// New inputs that take any of the batches: data0, data1 and so on. Axis 0 is named "batch".
  Vars inputs() const;
  /// What decides the order. A resumed run must have the same.
  std::map<std::string, std::string> settings() const;
  /// The position, for a checkpoint: a shared variable with the number of batches that loops have taken.
  Var state() const;

  /// Just enough for `for (const Tensors& batch : batches)`.
  class Iterator {
   public:
    Tensors operator*() const { return batches_->take(step_); }
    void operator++() { ++step_; }
    bool operator==(const Iterator&) const = default;

   private:
    friend class Batches;
    Iterator(const Batches* batches, std::int64_t step) : batches_(batches), step_(step) {}
    const Batches* batches_;
    std::int64_t step_;
  };
  /// A loop goes from the position to the end of its epoch.
  Iterator begin() const;
  Iterator end() const;

 private:
  struct Contents;
  Contents& contents() const;
  Tensors take(std::int64_t step) const;

  std::shared_ptr<Contents> contents_;
};

}  // namespace tenon::train
#pragma GCC visibility pop
