// From the results of several batches to those of one batch with all their examples.
//
// A mean over examples is weighted by their number. But a mean over the labels that are not ignored divides by a count
// of its own. So each result is taken apart into terms, each a total over a count, both of which add up over batches:
//
//     0.5 * sum(errors) / sum(mask) + penalty    ->    0.5 * sum(errors)  over  sum(mask)
//                                                      penalty * examples  over  examples
#pragma once

#include <tenon/function.hpp>

namespace tenon::train {

class Pooling {
 public:
  // The first result is the loss. A count that depends on any of the weights is not taken for one.
  Pooling(const Vars& results, const Vars& inputs, const Vars& weights);

  // What to compute for each batch: the total and then the count of each term, in f64. The loss's terms come first.
  const Vars& summands() const { return summands_; }
  std::size_t terms_in_loss() const;
  bool loss_has_own_count() const;

  // What a term's total is divided by, given its count over all the batches.
  double divisor(std::size_t term, double count) const;
  // From the summands, added up over the batches.
  std::vector<double> results(const std::vector<double>& sums) const;

 private:
  struct Term {
    std::size_t result;
    // From its own count to the divisor, which may differ by a guard against zero. None for a mean over examples.
    std::optional<Function> divisor;
  };
  std::vector<Term> terms_;
  Vars summands_;
};

// Adds each of a batch's numbers to its sum. At first there may be no sums.
void add_to(std::vector<double>& sums, const Tensors& numbers);

}  // namespace tenon::train
