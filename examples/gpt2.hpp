// GPT-2, from a folder as Hugging Face lays it out. It has none of the original's dropout.
#pragma once

#include <nlohmann/json.hpp>
#include <tenon/tenon.hpp>

#include "text.hpp"

namespace gpt2 {

using namespace tenon;

inline nlohmann::json read_json(const std::filesystem::path& path) {
  nlohmann::json object = nlohmann::json::parse(read_text(path), nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) throw FileError(path.string() + ": it is not a JSON object");
  return object;
}

struct Config {
  std::int64_t vocabulary, context, width, heads, layers;
  double epsilon;

  static Config from(const std::filesystem::path& path) {
    const nlohmann::json config = read_json(path);
    if (config.value("model_type", "") != "gpt2" || config.value("activation_function", "") != "gelu_new" ||
        !config.value("scale_attn_weights", true) || config.value("scale_attn_by_inverse_layer_idx", false))
      throw FileError(path.string() + ": it does not describe a plain GPT-2");
    return {config.at("vocab_size"), config.at("n_positions"), config.at("n_embd"),
            config.at("n_head"),     config.at("n_layer"),     config.at("layer_norm_epsilon")};
  }
};

struct Block {
  nn::Store store;
  Config config;
  nn::LayerNorm before_attention{store["ln_1"], config.width, {.epsilon = config.epsilon}};
  nn::Linear into_heads{store["attn.c_attn"], config.width, 3 * config.width};
  nn::Linear out_of_heads{store["attn.c_proj"], config.width, config.width};
  nn::LayerNorm before_mlp{store["ln_2"], config.width, {.epsilon = config.epsilon}};
  nn::Linear widen{store["mlp.c_fc"], config.width, 4 * config.width};
  nn::Linear narrow{store["mlp.c_proj"], 4 * config.width, config.width};

  Var operator()(const Var& x) const {
    Vars parts = split(into_heads(before_attention(x)), 3, -1);
    for (Var& part : parts)
      part = swapaxes(reshape(part, {x.dim(0), x.dim(1), config.heads, config.width / config.heads}), 1, 2);
    const Var mixed = nn::attention(parts[0], parts[1], parts[2], {.causal = true});
    const Var attended = x + out_of_heads(reshape(swapaxes(mixed, 1, 2), x.shape()));
    return attended + narrow(nn::gelu_tanh(widen(before_mlp(attended))));
  }
};

struct Model {
  Config config;
  nn::Store store;
  nn::Embedding words{store["wte"], config.vocabulary, config.width};
  nn::Embedding positions{store["wpe"], config.context, config.width};
  std::vector<Block> blocks;
  nn::LayerNorm last_norm{store["ln_f"], config.width, {.epsilon = config.epsilon}};
  nn::Linear head{store["lm_head"].tie("weight", words.weight), config.width, config.vocabulary, {.bias = false}};

  explicit Model(const std::filesystem::path& folder, std::uint64_t seed = 0)
      : config(Config::from(folder / "config.json")), store(seed) {
    for (std::int64_t i = 0; i < config.layers; ++i) blocks.push_back({store["h"][i], config});
    // Some files hold the causal masks. All hold the blocks' matrices as [in, out].
    const auto unless_mask = [](const std::string& name) {
      return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ? "" : name;
    };
    const auto is_in_block = [](const std::string& name) { return name.starts_with("h."); };
    store.load(folder / "model.safetensors",
               {.strip_prefix = "transformer.", .rename = unless_mask, .transpose = is_in_block});
  }

  // From [batch, length] to [batch, length, width]. `head` makes logits of that.
  Var features(const Var& tokens) const {
    Var x = words(tokens) + positions(arange(tokens.dim(1)));
    for (const Block& block : blocks) x = block(x);
    return last_norm(x);
  }
};

}  // namespace gpt2
