// A small transformer that reads characters: a whole context at once to train, or one at a time to write.
#pragma once

#include <tenon/tenon.hpp>

namespace transformer {

using namespace tenon;

constexpr std::int64_t context = 64, width = 64, heads = 4;

// What the queries see of the keys and values. All are [batch, heads, length, width / heads].
using Attend = std::function<Var(const Var& query, const Var& key, const Var& value)>;

struct Block {
  explicit Block(const nn::Store& part) : store(part) {}

  nn::Store store;
  nn::LayerNorm norm1{store["norm1"], width}, norm2{store["norm2"], width};
  nn::Linear project{store["project"], width, 3 * width}, merge{store["merge"], width, width};
  nn::Linear up{store["up"], width, 4 * width}, down{store["down"], 4 * width, width};

  Var operator()(Var x, const Attend& attend) const {
    Vars parts = split(project(norm1(x)), 3, -1);
    for (Var& part : parts) part = swapaxes(reshape(part, {x.dim(0), x.dim(1), heads, width / heads}), 1, 2);
    x += merge(reshape(swapaxes(attend(parts[0], parts[1], parts[2]), 1, 2), x.shape()));
    return x + down(gelu(up(norm2(x))));
  }
};

struct Model {
  nn::Store store;
  std::int64_t symbols;
  nn::Embedding characters{store["characters"], symbols, width}, positions{store["positions"], context, width};
  std::vector<Block> blocks{Block(store["blocks"][0]), Block(store["blocks"][1])};
  nn::LayerNorm norm{store["norm"], width};
  nn::Linear head{store["head"], width, symbols};

  Var logits(Var x, const Attend& attend) const {
    for (const Block& block : blocks) x = block(x, attend);
    return head(norm(x));
  }

  // From [batch, context] to [batch, context, symbols].
  Var operator()(const Var& text, const nn::Mode&) const {
    return logits(characters(text) + positions.weight, [](const Var& query, const Var& key, const Var& value) {
      return nn::attention(query, key, value, {.causal = true});
    });
  }

  // The [symbols] that follow one character, once earlier calls have been given those at the positions before it. Their
  // keys and values wait in shared variables, whose updates are added to `caches`.
  Var after(const Var& character, const Var& position, Updates& caches) const {
    const auto with_earlier = [&](const Var& row) {
      const Var cache = shared(Tensor::zeros({1, heads, context, width / heads}));
      caches.push_back({cache, set_at(cache, {Slice{}, Slice{}, position}, squeeze(row, 2))});
      return caches.back().value;
    };
    const auto attend = [&](const Var& query, const Var& key, const Var& value) {
      return nn::attention(query, with_earlier(key), with_earlier(value), {.visible = arange(context) <= position});
    };
    return reshape(logits(reshape(characters(character) + positions(position), {1, 1, width}), attend), {symbols});
  }
};

}  // namespace transformer
