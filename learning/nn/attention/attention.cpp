// nn::attention and MultiheadAttention.
#include "learning/nn/attention/cache.hpp"
#include "learning/nn/parts.hpp"

namespace tenon::nn {
namespace {

Var if_given(const std::optional<Var>& option) {
  if (option && !is_set(*option)) fail_empty_var();
  return option.value_or(Var());
}

AttentionMasks masks_of(const AttentionOptions& options) {
  return {.causal = options.causal,
          .visible = if_given(options.visible),
          .bias = if_given(options.bias),
          .scale = options.scale};
}

Var turned(const Var& x, const AttentionOptions& options) {
  if (!options.rotary) return x;
  RotaryOptions rotary = *options.rotary;
  if (options.cache && !rotary.positions) rotary.offset = rotary.offset + options.cache->length();
  return rotary_embedding(x, rotary);
}

// Grouped heads are a broadcast, so no key is copied:
//
//     query       [..., groups * size, queries, width]  ->  [..., groups, size, queries, width]
//     key, value  [..., groups, keys, width]            ->  [..., groups, 1, keys, width]
class HeadGroups {
 public:
  HeadGroups(const Var& query, const Var& key, const Var& value) : heads_(query.dim(-3)), groups_(key.dim(-3)) {
    if (value.dim(-3) != groups_)
      fail<ShapeError>("keys have {} heads but values have {}", str(groups_), str(value.dim(-3)));
    if (groups_ == 0 || heads_ != groups_ * floor_quotient(heads_, groups_))
      fail<ShapeError>("{} heads of queries do not divide among {} of keys", str(heads_), str(groups_));
  }

  static Var of_keys(const Var& x) { return expand_dims(x, -3); }
  // Of the queries, or of a mask, which may have one head for all.
  Var of_queries(const Var& x) const {
    if (!is_set(x) || x.rank() < 3) return x;
    if (x.dim(-3) == 1) return of_keys(x);
    if (x.dim(-3) != heads_)
      fail<ShapeError>("a mask has {} heads, but the queries have {}", str(x.dim(-3)), str(heads_));
    return with_heads(x, 1, {groups_, floor_quotient(heads_, groups_)});
  }
  Var merged(const Var& x) const { return with_heads(x, 2, {heads_}); }

 private:
  // With `heads` in place of the `count` axes before the last two.
  static Var with_heads(const Var& x, std::size_t count, const Shape& heads) {
    const Shape leading = part_of(x.shape(), 0, x.shape().size() - 2 - count);
    return reshaped(x, joined(joined(leading, heads), {x.dim(-2), x.dim(-1)}));
  }

  Dim heads_, groups_;
};

Var attention_with(Var query, Var key, const Var& value, AttentionMasks masks, const AttentionOptions& options,
                   bool may_group) {
  check_attention(query, key, value, masks);
  query = turned(query, options);
  key = turned(key, options);
  if (may_group && std::min({query.rank(), key.rank(), value.rank()}) < 3)
    fail<ShapeError>("with `enable_gqa`, each operand must be [..., heads, length, width]");
  if (!may_group || query.dim(-3) == key.dim(-3))
    return options.cache ? CacheAccess::attended(*options.cache, query, key, value, masks)
                         : attended(query, key, value, masks);

  const HeadGroups groups(query, key, value);
  for (Var* x : {&query, &masks.visible, &masks.bias, &masks.kept}) *x = groups.of_queries(*x);
  const Var keys = HeadGroups::of_keys(key), values = HeadGroups::of_keys(value);
  return groups.merged(options.cache
                           ? CacheAccess::attended(*options.cache, query, keys, values, masks)
                           : attended(query, for_each_head(keys, query), for_each_head(values, query), masks));
}

// An axis that holds `width` features of the queries, and then those of the keys and as many of the values.
Vars split_projections(const Var& x, int axis, const Dim& width) {
  const Dim of_keys = (x.dim(axis) - width) / 2;
  return {narrowed(x, axis, 0, width), narrowed(x, axis, width, of_keys), narrowed(x, axis, width + of_keys, of_keys)};
}

}  // namespace

Var attention(Operand query, Operand key, Operand value, AttentionOptions options) {
  const Site site("attention", {{"query", query}, {"key", key}, {"value", value}});
  return attention_with(*query, *key, *value, masks_of(options), options, options.enable_gqa);
}

MultiheadAttention::MultiheadAttention(const Store& store, std::int64_t width, int heads,
                                       MultiheadAttentionOptions options, Location where)
    : heads_(heads), dropout_(options.dropout) {
  const Site site("MultiheadAttention", where);
  const int groups = options.key_value_heads == 0 ? heads : options.key_value_heads;
  require_positive({{"width", width}, {"number of heads", heads}, {"number of key and value heads", groups}});
  require_probability(options.dropout, "dropout");
  if (width % heads != 0) fail<ShapeError>("a width of {} does not divide among {} heads", width, heads);
  if (heads % groups != 0) fail<ShapeError>("{} heads do not divide among {} key and value heads", heads, groups);
  const Dim projected = width + 2 * Dim(width / heads * groups);
  in_weight_ = store.parameter("in_proj_weight", xavier_uniform(store.rng(), {projected, width}));
  if (options.bias) in_bias_ = store.parameter("in_proj_bias", zeros({projected}));
  out_weight_ = drawn(store, "out_proj.weight", {width, width}, width);
  if (options.bias) out_bias_ = store.parameter("out_proj.bias", zeros({width}));
}

Var MultiheadAttention::attend(const Vars& projected, const Mode& mode, const AttentionOptions& options) const {
  const std::int64_t head_width = extent_of(out_weight_.dim(1)) / heads_;
  Vars heads;
  for (const Var& x : projected)
    heads.push_back(swapaxes(reshape(x, {x.dim(0), x.dim(1), x.dim(2) / head_width, head_width}), 1, 2));
  const Var &query = heads[0], &key = heads[1], &value = heads[2];
  AttentionMasks masks = masks_of(options);
  if (mode.is_training() && dropout_ != 0) {
    const Shape batch = broadcast_shapes({query.dim(0)}, {key.dim(0)});
    masks.kept = mode.rng().bernoulli(1 - dropout_, joined(batch, {heads_, query.dim(2), key.dim(2)}));
    masks.dropout = dropout_;
  }
  const Var mixed = swapaxes(attention_with(query, key, value, masks, options, true), 1, 2);
  return affine(reshape(mixed, {mixed.dim(0), mixed.dim(1), out_weight_.dim(1)}), out_weight_, out_bias_);
}

Var MultiheadAttention::operator()(Operand x, const Mode& mode, const AttentionOptions& options) const {
  const Site site("MultiheadAttention", {{"input", x}});
  require_sequences(*x);
  return attend(split_projections(affine(*x, in_weight_, in_bias_), 2, in_weight_.dim(1)), mode, options);
}

Var MultiheadAttention::operator()(Operand query, Operand key, Operand value, const Mode& mode,
                                   const AttentionOptions& options) const {
  const Site site("MultiheadAttention", {{"query", query}, {"key", key}, {"value", value}});
  const auto by_role = [&](const Var& variable) { return split_projections(variable, 0, in_weight_.dim(1)); };
  Vars inputs{*query, *key, *value};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require_sequences(inputs[i]);
    const auto bias = in_bias_ ? std::optional(by_role(*in_bias_)[i]) : std::nullopt;
    inputs[i] = affine(inputs[i], by_role(in_weight_)[i], bias);
  }
  return attend(inputs, mode, options);
}

}  // namespace tenon::nn
