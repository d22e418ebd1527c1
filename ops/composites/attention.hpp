// The composite behind nn::attention and MultiheadAttention.
#pragma once

#include "ops/composites/composite.hpp"

namespace tenon {

// softmax(query key^T / sqrt(width) + bias) value, on the last two axes. The others broadcast.
//
// Operands: query, key and value; if `masked`, which keys each query may see; if `biased`, the bias; and if `dropout`
// is not 0, which weights are kept. The last three broadcast to [..., queries, keys].
struct Attention : Composite {
  bool causal = false, masked = false;
  double dropout = 0;
  bool biased = false;
  bool prescaled = false;  // The query has a scale already, so it is not divided by sqrt(width).

  static std::string_view name() { return "attention"; }
  Fields fields() {
    return {{"definition", &definition}, {"causal", &causal}, {"masked", &masked},
            {"dropout", &dropout},       {"biased", &biased}, {"prescaled", &prescaled}};
  }
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): an op's members are found from its own type.
  void check(const Form& form) const;
  Vars batch(const Batching& given) const;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

// What is left out of attention, and how the rest is weighed. An empty Var changes nothing.
struct AttentionMasks {
  bool causal = false;
  Var visible = {};
  Var kept = {};  // Set if `dropout` is not 0.
  double dropout = 0;
  Var bias = {};
  std::optional<double> scale = {};
};
Var attended(const Var& query, const Var& key, const Var& value, const AttentionMasks& masks);

// The errors that `attended` gives for operands that do not fit.
void check_attention(const Var& query, const Var& key, const Var& value, const AttentionMasks& masks);
// Keys or values with one head, on axis -3, as a view with a head for each of the query's. Without that, a product
// takes the queries of all those heads as one long axis. That is best for a few queries, but blocks cannot cut it by
// position.
Var for_each_head(const Var& shared, const Var& query);
// The scores with the bias added, and -inf where a key is hidden.
Var masked_scores(Var scores, const AttentionMasks& masks);

}  // namespace tenon
