// Holds what ranks compute from their shares of a batch against what one process computes from all of it.
#pragma once

#include <tenon/distributed.hpp>

#include "support/check.hpp"

namespace tenon::testing {

// A batch of f64 examples, and the weights of a model of it. Every rank makes the same ones.
class SharedBatch {
 public:
  // It holds so many examples from `first` on, of `all`.
  SharedBatch(std::int64_t all, std::int64_t first, std::int64_t count) : all_(all), first_(first), count_(count) {}

  // Noise of [batch, rest...]. Extents after the first may be given names.
  Var examples(const Extents& rest, const Shape& names = {});
  // Whole numbers of that shape, in [0, limit).
  Var labels(const Extents& rest, std::int64_t limit, const Shape& names = {});
  Var weight(const Extents& shape);

  const Dim batch = "batch";
  nn::Store store{1, f64};
  nn::Mode mode = nn::Mode::training(Rng(2));
  Vars inputs;
  Tensors arguments;

 private:
  Var added(const Var& whole, const Shape& names);

  std::int64_t all_, first_, count_;
  Rng noise_{3};
  int weights_ = 0;
};

// The size of each rank's share.
using Shares = Extents;
// Runs `work` for one process, and then on a rank for each share. Every rank must give the same results as it did.
void expect_same_on_ranks(const Shares& shares,
                          const std::function<Tensors(SharedBatch&, const distributed::Group&)>& work,
                          double tolerance = 1e-10, Location = Location::current());

// A loss, and then any other values that are the same on all ranks.
using Model = std::function<Vars(SharedBatch&)>;
// Compares those, the Mode's updates, the loss's gradient and a product with its Hessian, for uneven and empty shares.
// The derivatives are taken after the graph is rewritten, and then before it is.
enum class Derivatives { after_and_before, only_after };
void expect_same_from_shares(const Model& model, Derivatives = Derivatives::after_and_before,
                             Location = Location::current());

}  // namespace tenon::testing
