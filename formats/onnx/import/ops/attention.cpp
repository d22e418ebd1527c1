// The parts of transformers.
#include <tenon/control.hpp>

#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

// From [batch, steps, heads * width] to [batch, heads, steps, width], and back.
Var split_heads(const Var& x, const Dim& heads) {
  if (x.rank() != 3) refuse("it needs [batch, steps, features], but has {}", str(x.shape()));
  return permuted(reshaped(x, {x.dim(0), x.dim(1), heads, floor_quotient(x.dim(2), heads)}), {0, 2, 1, 3});
}
Var merge_heads(const Var& x) { return reshaped(permuted(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Var by_head(const Call& call, std::size_t input, std::string_view heads) {
  return call[input].rank() == 4 ? call[input] : split_heads(call[input], call.count(heads));
}

// Each head of keys or values serves several of queries in a row.
Var for_heads(const Var& x, const Dim& heads) {
  return x.dim(1) == heads ? x : repeat(x, floor_quotient(heads, x.dim(1)), 1);
}

enum AttentionInput : std::uint8_t { queries, keys, values, mask, past_keys, past_values, key_counts };

// A mask may stop short of the last keys, which are then hidden.
Var with_mask(const Var& scores, const Var& given) {
  const Var bias =
      given.dtype() == boolean ? where(given, scalar(0.0, scores.dtype()), -infinity) : as_dtype(given, scores.dtype());
  const Dim missing = scores.dim(-1) - bias.dim(-1);
  if (!missing.known() || extent_of(missing) <= 0) {
    prepare_broadcast(scores.shape(), bias.shape());
    return scores + bias;
  }
  const Shape rest = with_item(bias.shape(), bias.rank() - 1, missing);
  return scores + concatenate({bias, broadcast_to(scalar(-infinity, bias.dtype()), rest)}, -1);
}

Var with_hidden_keys(const Call& call, Var scores) {
  if (call.has(mask)) scores = with_mask(scores, call[mask]);
  const Var key = arange(scores.dim(3));
  Var query = expand_dims(arange(scores.dim(2)), 1);
  if (call.has(past_keys)) query += call[past_keys].dim(2);
  const auto keep_only = [&](const Var& is_visible) { scores = where(is_visible, scores, -infinity); };
  if (call.has(key_counts)) {
    const Var counts = reshape(agreeing(call[key_counts], {scores.dim(0)}), {scores.dim(0), 1, 1, 1});
    if (!call.has(past_keys)) query = query + counts - scores.dim(2);
    keep_only(key < counts);
  }
  if (call.flag("is_causal")) keep_only(key <= query);
  if (const std::int64_t reach = call.integer("left_window_size", -1); reach >= 0) keep_only(query - key <= reach);
  if (const std::int64_t reach = call.integer("right_window_size", -1); reach >= 0) keep_only(key - query <= reach);
  return scores;
}

Values attention(const Call& call) {
  const Var query = by_head(call, queries, "q_num_heads");
  Var key = by_head(call, keys, "kv_num_heads"), value = by_head(call, values, "kv_num_heads");
  value = agreeing(value, 2, key.dim(2));
  if (call.has(past_keys)) key = concatenated({call[past_keys], key}, 2);
  if (call.has(past_values)) value = concatenated({call[past_values], value}, 2);

  const Var scaled = call.has("scale") ? query * call.real("scale") : query * rsqrt(query.dim(3));
  const Var products = multiplied(scaled, matrix_transpose(for_heads(key, query.dim(1))));
  const double cap = call.real("softcap", 0);
  const Var capped = cap > 0 ? cap * tanh(products / cap) : products;
  const Var scores = with_hidden_keys(call, capped);
  const DType precision = std::max(scores.dtype(), call.dtype("softmax_precision", f32));
  const Var weights = as_dtype(softmax(as_dtype(scores, precision)), scores.dtype());
  const Var result = multiplied(weights, for_heads(value, query.dim(1)));

  const Vars stages{products, capped, scores, weights};
  const std::int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(stages)) refuse("its qk_matmul_output_mode is {}", shown);
  return {call[queries].rank() == 4 ? result : merge_heads(result), key, value, at(stages, static_cast<int>(shown))};
}

// Turns pairs of features, which are neighbours or else half the turned part apart.
Var rotary_embedding(const Call& call) {
  const Var x = by_head(call, 0, "num_heads");
  const Dim turned = call.integer("rotary_embedding_dim", 0) != 0 ? Dim(call.count("rotary_embedding_dim")) : x.dim(3);
  const auto table = [&](std::size_t input) {
    const Var by_step = call.has(3) ? take(call[input], call[3], 0) : call[input];
    return expand_dims(by_step[{ellipsis, Slice{0, turned / 2}}], 1);
  };
  const Var cosine = table(1), sine = table(2);
  const bool are_neighbours = call.flag("interleaved");
  const Var first = x[{ellipsis, are_neighbours ? Slice{0, turned, 2} : Slice{0, turned / 2}}];
  const Var second = x[{ellipsis, are_neighbours ? Slice{1, turned, 2} : Slice{turned / 2, turned}}];
  prepare_broadcast(first.shape(), cosine.shape());
  const Var pairs = stack({cosine * first - sine * second, sine * first + cosine * second}, are_neighbours ? 4 : 3);
  const Var result = concatenate({reshaped(pairs, with_item(x.shape(), 3, turned)), x[{ellipsis, Slice{turned}}]}, 3);
  return call[0].rank() == 4 ? result : merge_heads(result);
}

// Each head keeps a matrix from keys to values. A step decays it, and adds the new pair, or what it gets wrong of that.
Values linear_attention(const Call& call) {
  const std::string rule = call.text("update_rule", "gated_delta");
  const bool decays = rule.starts_with("gated"), corrects = rule.ends_with("delta");
  const Dim heads = call.count("kv_num_heads"), query_heads = call.count("q_num_heads");
  const auto by_step = [](const Var& x) { return moved_axis(x, 2, 0); };
  const Var query = split_heads(call[0], query_heads), key = split_heads(call[1], heads),
            value = split_heads(call[2], heads);
  const Var scaled = call.real("scale", 0) != 0 ? query * call.real("scale") : query * rsqrt(query.dim(3));
  const Var initial = call.has(3) ? call[3] : zeros({key.dim(0), heads, key.dim(3), value.dim(3)}, key.dtype());

  Vars sequences{by_step(scaled), by_step(key), by_step(value)};
  if (decays) sequences.push_back(by_step(exp(split_heads(call[4], heads))));
  if (corrects) sequences.push_back(by_step(split_heads(call[5], call[5].dim(-1))));
  const auto read = [](const Var& state, const Var& keys_now) { return einsum("bhkv,bhk->bhv", {state, keys_now}); };
  const auto step = [&](const Vars& carry, const Vars& now) {
    const Var decayed = decays ? carry[0] * expand_dims(now[3], -1) : carry[0];
    const Var news = corrects ? now.back() * (now[2] - read(decayed, now[1])) : now[2];
    const Var state = decayed + expand_dims(now[1], -1) * expand_dims(news, -2);
    return Step{{state}, {read(for_heads(state, query_heads), now[0])}};
  };
  const Step run = scan(step, {initial}, sequences);
  return {merge_heads(moved_axis(run.outputs[0], 0, 2)), run.carry[0]};
}

}  // namespace

Translations attention_ops() {
  return {
      {"Attention", attention,
       "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision:dtype "
       "left_window_size right_window_size"},
      {"RotaryEmbedding", rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
      {"LinearAttention", linear_attention,
       "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta"},
  };
}

}  // namespace tenon::onnx
