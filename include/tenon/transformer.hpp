// The layers of transformers, with the variables and defaults of PyTorch's under `batch_first=True`.
#pragma once

#include <tenon/layers.hpp>
#include <tenon/ops.hpp>

#pragma GCC visibility push(default)
namespace tenon {
namespace detail {
class TransformerLayer;
}
namespace nn {

/// Options of `TransformerEncoderLayer` and `TransformerDecoderLayer`.
struct TransformerLayerOptions {
  ByName _ = {};
  std::int64_t dim_feedforward = 2048;  ///< The width between the two linear maps.
  double dropout = 0.1;                 ///< Of the attention weights, the activation, and what each part adds.
  std::function<Var(const Var&)> activation = [](const Var& x) { return relu(x); };
  double layer_norm_eps = 1e-5;
  bool norm_first = false;  ///< Normalises what goes into each part, and not the sum that comes out.
  bool bias = true;         ///< In the linear maps and the norms.
  int key_value_heads = 0;  ///< As in `MultiheadAttention`.
};

/// Self-attention and then a feed-forward network, on [batch, length, width]. With `causal`, it is a block of a GPT.
class TransformerEncoderLayer {
 public:
  TransformerEncoderLayer(const Store&, std::int64_t width, int heads, const TransformerLayerOptions& = {},
                          Location = Location::current());
  /// The options are those of the attention.
  Var operator()(Operand, const Mode&, const AttentionOptions& = {}) const;

 private:
  std::shared_ptr<const tenon::detail::TransformerLayer> layer_;
};

/// Self-attention, attention to an encoder's `memory`, and a feed-forward network, on [batch, length, width].
class TransformerDecoderLayer {
 public:
  TransformerDecoderLayer(const Store&, std::int64_t width, int heads, const TransformerLayerOptions& = {},
                          Location = Location::current());
  /// As in PyTorch, the self-attention is causal only if its options say so.
  Var operator()(Operand target, Operand memory, const Mode&, const AttentionOptions& to_self = {},
                 const AttentionOptions& to_memory = {}) const;

 private:
  std::shared_ptr<const tenon::detail::TransformerLayer> layer_;
};

}  // namespace nn
}  // namespace tenon
#pragma GCC visibility pop
