// The encoder's layer and the decoder's, which differ only in the attention to a memory.
#include <tenon/transformer.hpp>

#include "core/function_ref.hpp"
#include "learning/nn/parts.hpp"
#include "ops/tracing.hpp"

namespace tenon {

class detail::TransformerLayer {
 public:
  TransformerLayer(const nn::Store& store, std::int64_t width, int heads, const nn::TransformerLayerOptions& options,
                   bool has_memory)
      : options_(checked(options)),
        attentions_(attentions_in(store, width, heads, has_memory)),
        widen_(store["linear1"], width, options.dim_feedforward, {.bias = options.bias}),
        narrow_(store["linear2"], options.dim_feedforward, width, {.bias = options.bias}) {
    for (std::size_t part = 0; part <= attentions_.size(); ++part) {
      const nn::Store norm = store[fmt::format("norm{}", part + 1)];
      const Var weight = norm.parameter("weight", ones({width}));
      norms_.push_back({weight, options.bias ? norm.parameter("bias", zeros({width})) : Var()});
    }
  }

  Var self_attention(const Var& x, const nn::Mode& mode, const nn::AttentionOptions& options) const {
    nn::require_sequences(x);
    nn::require_extent(x, -1, widen_.weight.dim(1), "features");
    return residual(x, norms_[0], mode, [&](const Var& y) { return attentions_[0](y, mode, options); });
  }

  Var memory_attention(const Var& x, const Var& memory, const nn::Mode& mode,
                       const nn::AttentionOptions& options) const {
    return residual(x, norms_[1], mode, [&](const Var& y) { return attentions_[1](y, memory, memory, mode, options); });
  }

  Var feed_forward(const Var& x, const nn::Mode& mode) const {
    return residual(x, norms_.back(), mode, [&](const Var& y) {
      return narrow_(nn::dropout(call_back(options_.activation, widen_(y)), options_.dropout, mode));
    });
  }

 private:
  // A LayerNorm always has a bias.
  struct Norm {
    Var weight, bias;
  };

  static nn::TransformerLayerOptions checked(const nn::TransformerLayerOptions& options) {
    nn::require_positive({{"dim_feedforward", options.dim_feedforward}});
    if (!(options.layer_norm_eps >= 0))
      fail<Error>("layer_norm_eps cannot be negative, but is {}", options.layer_norm_eps);
    if (!options.activation) fail<GraphError>("the activation is empty");
    return options;
  }

  std::vector<nn::MultiheadAttention> attentions_in(const nn::Store& store, std::int64_t width, int heads,
                                                    bool has_memory) const {
    const nn::MultiheadAttentionOptions options{
        .dropout = options_.dropout, .bias = options_.bias, .key_value_heads = options_.key_value_heads};
    std::vector<nn::MultiheadAttention> made{{store["self_attn"], width, heads, options}};
    if (has_memory) made.emplace_back(store["multihead_attn"], width, heads, options);
    return made;
  }

  Var residual(const Var& x, const Norm& norm, const nn::Mode& mode, FunctionRef<Var(const Var&)> part) const {
    const auto normalised = [&](const Var& y) {
      return sum_of(nn::layer_norm(y, options_.layer_norm_eps) * norm.weight, norm.bias);
    };
    const Var total = x + nn::dropout(part(options_.norm_first ? normalised(x) : x), options_.dropout, mode);
    return options_.norm_first ? total : normalised(total);
  }

  nn::TransformerLayerOptions options_;
  std::vector<nn::MultiheadAttention> attentions_;  // To the sequence itself, and then to any memory.
  nn::Linear widen_, narrow_;
  std::vector<Norm> norms_;  // One for each attention, and one for the feed-forward network.
};

namespace nn {

TransformerEncoderLayer::TransformerEncoderLayer(const Store& store, std::int64_t width, int heads,
                                                 const TransformerLayerOptions& options, Location where) {
  const Site site("TransformerEncoderLayer", where);
  layer_ = std::make_shared<const tenon::detail::TransformerLayer>(store, width, heads, options, false);
}

Var TransformerEncoderLayer::operator()(Operand x, const Mode& mode, const AttentionOptions& options) const {
  const Site site("TransformerEncoderLayer", {{"input", x}});
  if (!layer_) fail<Error>("the layer was moved from");
  return layer_->feed_forward(layer_->self_attention(*x, mode, options), mode);
}

TransformerDecoderLayer::TransformerDecoderLayer(const Store& store, std::int64_t width, int heads,
                                                 const TransformerLayerOptions& options, Location where) {
  const Site site("TransformerDecoderLayer", where);
  layer_ = std::make_shared<const tenon::detail::TransformerLayer>(store, width, heads, options, true);
}

Var TransformerDecoderLayer::operator()(Operand target, Operand memory, const Mode& mode,
                                        const AttentionOptions& to_self, const AttentionOptions& to_memory) const {
  const Site site("TransformerDecoderLayer", {{"target", target}, {"memory", memory}});
  if (!layer_) fail<Error>("the layer was moved from");
  const Var attended = layer_->self_attention(*target, mode, to_self);
  return layer_->feed_forward(layer_->memory_attention(attended, *memory, mode, to_memory), mode);
}

}  // namespace nn
}  // namespace tenon
