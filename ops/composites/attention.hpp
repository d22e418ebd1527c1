// The composite behind nn::attention and MultiheadAttention.
#pragma once

#include "ops/composites/composite.hpp"

namespace tenon {

// softmax(query key^T / sqrt(width)) value, on the last two axes. The others broadcast.
//
// Operands: query, key and value; if `masked`, which keys each query may see; and if `dropout` is not 0, which weights
// are kept. The last two are booleans that broadcast to [..., queries, keys].
struct Attention : Composite {
  bool causal = false, masked = false;
  double dropout = 0;

  static std::string_view name() { return "attention"; }
  Fields fields() {
    return {{"definition", &definition}, {"causal", &causal}, {"masked", &masked}, {"dropout", &dropout}};
  }
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): an op's members are found from its own type.
  void check(const Form& form) const;
  Vars batch(const Batching& given) const;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

// What is left out of attention. An empty Var leaves out nothing.
struct AttentionMasks {
  bool causal = false;
  Var visible = {};
  Var kept = {};  // Set if `dropout` is not 0.
  double dropout = 0;
};
Var attended(const Var& query, const Var& key, const Var& value, const AttentionMasks& masks);

}  // namespace tenon
