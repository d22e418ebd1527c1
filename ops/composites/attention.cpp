#include "ops/composites/attention.hpp"

#include "ops/primitives/markers.hpp"

namespace tenon {
namespace {

Var definition_of(const Attention& op, const Vars& x) {
  const Var &query = x[0], &key = x[1], &value = x[2];
  const AttentionMasks masks{
      .causal = op.causal, .visible = op.masked ? x[3] : Var(), .bias = op.biased ? x[op.masked ? 4 : 3] : Var()};
  const Var scores = matmul(op.prescaled ? query : query * rsqrt(query.dim(-1)), matrix_transpose(key));
  const Var weights = softmax(masked_scores(scores, masks));
  return matmul(op.dropout != 0 ? dropped_out(weights, x.back(), op.dropout) : weights, value);
}

}  // namespace

void Attention::check(const Form& form) const {
  form.operands(3U + (masked ? 1U : 0U) + (biased ? 1U : 0U) + (dropout != 0 ? 1U : 0U));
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

Var for_each_head(const Var& shared, const Var& query) {
  constexpr std::int64_t least_queries = 64;
  const bool has_few_queries = query.dim(-2).known().value_or(least_queries) < least_queries;
  if (has_few_queries || std::min(shared.rank(), query.rank()) < 3 || shared.dim(-3) != 1) return shared;
  return expanded(shared, with_item(shared.shape(), shared.rank() - 3, query.dim(-3)));
}

// Blocks skip only the keys that the first mask hides, so the causal one goes first. It goes after a bias too, which
// may hold anything where it is hidden.
Var masked_scores(Var scores, const AttentionMasks& masks) {
  const auto show_only = [&](const Var& shown) { scores = where(shown, scores, -infinity); };
  const Var earlier = masks.causal ? tril(ones({scores.dim(-2), scores.dim(-1)}, boolean)) : Var();
  if (masks.causal) show_only(earlier);
  if (is_set(masks.bias)) scores += broadcast_to(masks.bias, scores.shape());
  if (is_set(masks.bias) && masks.causal) show_only(earlier);
  if (is_set(masks.visible)) show_only(broadcast_to(masks.visible, scores.shape()));
  return scores;
}

void check_attention(const Var& query, const Var& key, const Var& value, const AttentionMasks& masks) {
  if (std::min({query.rank(), key.rank(), value.rank()}) < 2) fail<ShapeError>("each operand must have rank 2 or more");
  if (query.dim(-1) != key.dim(-1))
    fail<ShapeError>("queries have width {} but keys have {}", str(query.dim(-1)), str(key.dim(-1)));
  if (key.dim(-2) != value.dim(-2))
    fail<ShapeError>("there are {} keys but {} values", str(key.dim(-2)), str(value.dim(-2)));
  if (is_set(masks.visible) && masks.visible.dtype() != boolean)
    fail<TypeError>("`visible` must be boolean, not {}", name_of(masks.visible.dtype()));
  if (is_set(masks.bias) && !is_float(masks.bias.dtype()))
    fail<TypeError>("`bias` must hold floats, not {}; a mask goes in `visible`", name_of(masks.bias.dtype()));
}

Var attended(const Var& query, const Var& key, const Var& value, const AttentionMasks& masks) {
  check_attention(query, key, value, masks);
  const Attention op{
      {}, masks.causal, is_set(masks.visible), masks.dropout, is_set(masks.bias), masks.scale.has_value()};
  Vars operands{masks.scale ? query * *masks.scale : query, key, value};
  if (op.masked) operands.push_back(masks.visible);
  if (op.biased) operands.push_back(masks.bias);
  if (op.dropout != 0) operands.push_back(masks.kept);
  return emit_composite(op, operands, [&](const Vars& x) { return Vars{definition_of(op, x)}; })[0];
}

}  // namespace tenon
