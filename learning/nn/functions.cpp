// Layer norm and attention.
#include <tenon/nn.hpp>

#include "learning/nn/parts.hpp"
#include "ops/composites/normalisation.hpp"

namespace tenon::nn {

Var layer_norm(Operand x, double epsilon) {
  const Site site("layer_norm", x);
  return layer_normalised(as_float(*x), epsilon);
}

AttentionMasks masks_of(const AttentionOptions& options) {
  if (options.visible && !is_set(*options.visible)) fail_empty_var();
  return {options.causal, options.visible.value_or(Var())};
}

Var attention(Operand query, Operand key, Operand value, AttentionOptions options) {
  const Site site("attention", {{"query", query}, {"key", key}, {"value", value}});
  return attended(*query, *key, *value, masks_of(options));
}

}  // namespace tenon::nn
