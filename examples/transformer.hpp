// A small transformer that reads characters: a whole context at once to train, or a few at a time to write.
#pragma once

#include <tenon/tenon.hpp>

namespace transformer {

using namespace tenon;

constexpr std::int64_t context = 64, width = 64;
constexpr int heads = 4;

struct Model {
  nn::Store store;
  std::int64_t symbols;
  nn::Embedding characters{store["characters"], symbols, width};
  nn::TransformerLayerOptions block{.dim_feedforward = 4 * width, .dropout = 0, .activation = gelu, .norm_first = true};
  std::vector<nn::TransformerEncoderLayer> blocks{{store["blocks"][0], width, heads, block},
                                                  {store["blocks"][1], width, heads, block}};
  nn::LayerNorm norm{store["norm"], width};
  nn::Linear head{store["head"], width, symbols};

  // From [batch, length] to [batch, length, symbols]. With a cache, the text follows what earlier calls were given.
  Var operator()(const Var& text, const nn::Mode& mode, const nn::AttentionCache* cache = nullptr) const {
    Var x = characters(text);
    nn::AttentionOptions options{.causal = true, .rotary = nn::RotaryOptions{}};
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      if (cache != nullptr) options.cache = (*cache)[i];
      x = blocks[i](x, mode, options);
    }
    return head(norm(x));
  }
};

}  // namespace transformer
