#include "ops/composites/attention.hpp"

#include "ops/primitives/markers.hpp"

namespace tenon {
namespace {

Var definition_of(const Attention& op, const Vars& x) {
  const Var &query = x[0], &key = x[1], &value = x[2];
  Var scores = matmul(query * rsqrt(query.dim(-1)), matrix_transpose(key));
  if (op.causal) scores = where(tril(ones({scores.dim(-2), scores.dim(-1)}, boolean)), scores, -infinity);
  if (op.masked) scores = where(broadcast_to(x[3], scores.shape()), scores, -infinity);
  const Var weights = softmax(scores);
  return matmul(op.dropout != 0 ? dropped_out(weights, x.back(), op.dropout) : weights, value);
}

}  // namespace

void Attention::check(const Form& form) const {
  form.operands(3U + (masked ? 1U : 0U) + (dropout != 0 ? 1U : 0U));
  Composite::check(form);
}

// The lanes are one more leading axis if they line up in every operand that has them. The masks broadcast to the
// scores, so the query must bring the lanes there.
Vars Attention::batch(const Batching& given) const {
  bool lines_up = given.batched[0];
  for (std::size_t i = 0; i < given.x.size(); ++i)
    lines_up = lines_up && (!given.batched[i] || given.x[i].rank() == definition.results[0].rank() + 1);
  return lines_up ? batched_by_name(*this, given) : Composite::batch(given);
}

Var attended(const Var& query, const Var& key, const Var& value, const AttentionMasks& masks) {
  if (std::min({query.rank(), key.rank(), value.rank()}) < 2) fail<ShapeError>("each operand must have rank 2 or more");
  if (query.dim(-1) != key.dim(-1))
    fail<ShapeError>("queries have width {} but keys have {}", str(query.dim(-1)), str(key.dim(-1)));
  if (key.dim(-2) != value.dim(-2))
    fail<ShapeError>("there are {} keys but {} values", str(key.dim(-2)), str(value.dim(-2)));
  const Attention op{{}, masks.causal, is_set(masks.visible), masks.dropout};
  if (op.masked && masks.visible.dtype() != boolean)
    fail<TypeError>("`visible` must be boolean, not {}", name_of(masks.visible.dtype()));
  Vars operands{query, key, value};
  if (op.masked) operands.push_back(masks.visible);
  if (op.dropout != 0) operands.push_back(masks.kept);
  return emit_composite(op, operands, [&](const Vars& x) { return Vars{definition_of(op, x)}; })[0];
}

}  // namespace tenon
