// From a step's number to one rank's share of its batch. Nothing here depends on which steps were asked for before.
#pragma once

#include <tenon/batches.hpp>

#include <mutex>

#include "learning/datasets/order.hpp"

namespace tenon::datasets {

// Several threads may use one at once.
class Feed {
 public:
  struct Span {
    std::int64_t start, stop;
  };

  Feed(const Dataset&, const train::BatchOptions&, int rank, int ranks);

  std::int64_t per_epoch() const;
  // Places in the order of the step's epoch: those of its whole batch, and those of this rank's share.
  Span whole_at(std::int64_t step) const;
  Span share_at(std::int64_t step) const;
  std::map<std::string, std::string> settings() const;

  // Those of a batch. The first call may load an example of that step to find them.
  const std::vector<TensorType>& types(std::int64_t step);
  Tensors load(std::int64_t step);

 private:
  Request request_for(std::int64_t step, Span places);
  std::shared_ptr<const Indices> order_of(std::int64_t epoch);
  Tensors empty_share(std::int64_t step);

  Dataset dataset_;
  const Contents& data_;
  train::BatchOptions options_;
  int rank_, ranks_;
  std::int64_t examples_, batch_size_;  // Of an epoch, and of a full batch.
  Loader load_;

  std::mutex types_mutex_, orders_mutex_;
  std::vector<TensorType> types_;
  std::map<std::int64_t, std::shared_ptr<const Indices>> orders_;  // By epoch.
};

}  // namespace tenon::datasets
