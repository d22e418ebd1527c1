// Teaches GPT-2 the style of a text with LoRA, writes a sample, and saves the adapters as PEFT would.
//
//     hf download distilbert/distilgpt2 config.json model.safetensors vocab.json merges.txt --local-dir distilgpt2
//     lora distilgpt2 --text book.txt
#include <tenon/tenon.hpp>

#include <cstdio>

#include "gpt2_tokenizer.hpp"
#include "support/settings.hpp"

using namespace tenon;

namespace {

constexpr int batch_size = 4, sample_length = 40;

// Passages of `length` tokens and the one after, of which a tenth are for validation.
std::pair<Tensor, Tensor> passages_of(std::vector<int> tokens, std::int64_t length) {
  const std::int64_t count = std::ssize(tokens) / (length + 1);
  if (count < 10) throw Error("the text has fewer than " + std::to_string(10 * (length + 1)) + " tokens");
  tokens.resize(static_cast<std::size_t>(count * (length + 1)));
  const train::Batches parts({Tensor::from(tokens, {count, length + 1})}, {.size = count - count / 10});
  return {parts.at(0)[0], parts.at(1)[0]};
}

// The passage and what the model adds to it. Each token reads all before it again, which a short sample can afford.
std::vector<int> continued(std::vector<int> passage, const gpt2::Model& model, double temperature, std::uint64_t seed) {
  const Var tokens = input("tokens", i32, {1, "length"});
  const Function next =
      compile({tokens}, {sample(model.head(model.features(tokens)[{0, -1}]), temperature, Rng(seed))});
  for (int i = 0; i < sample_length; ++i) {
    const std::int64_t length = std::ssize(passage);
    const Tensor latest = Tensor::from(passage, {1, length}).slice(1, -model.config.context, length);
    passage.push_back(next(latest)[0].item<int>());
  }
  return passage;
}

// A folder that PeftModel.from_pretrained reads.
void save_for_peft(const std::filesystem::path& folder, const nn::LoRA& lora, const nn::LoRAOptions& options) {
  NamedTensors adapters;
  for (const auto& [name, value] : lora.adapters().state_dict())
    adapters["base_model.model.transformer." + name] = value;
  save(folder / "adapter_model.safetensors", adapters);
  const nlohmann::json config{
      {"peft_type", "LORA"}, {"task_type", "CAUSAL_LM"},    {"target_modules", {"c_attn"}},   {"fan_in_fan_out", true},
      {"r", options.rank},   {"lora_alpha", options.alpha}, {"lora_dropout", options.dropout}};
  const std::filesystem::path path = folder / "adapter_config.json";
  if (!(std::ofstream(path) << config.dump(2) << '\n' << std::flush))
    throw FileError(path.string() + ": it cannot be written");
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  std::filesystem::path folder, path = TENON_SOURCE_DIR "/docs/architecture.md", output = "adapters";
  std::string prompt = "The";
  int rank = 8, length = 64;
  double rate = 2e-3, temperature = 0.7;
  settings.parse(argc, argv, "Fine-tunes GPT-2 on a text with LoRA.",
                 {{"model", &folder, "A folder with config.json, model.safetensors, vocab.json and merges.txt"},
                  {"--text", &path, "A text file in UTF-8, or a directory of them"},
                  {"--output", &output, "The folder for the adapters"},
                  {"--rank", &rank, "Of the adapters"},
                  {"--length", &length, "Tokens in a passage, up to the model's context"},
                  {"--rate", &rate, "The learning rate"},
                  {"--prompt", &prompt, "What the sample starts with"},
                  {"--temperature", &temperature, "How freely to write; 0 takes the likeliest token"}});
  const gpt2::Model model(folder, settings.seed);
  const gpt2::Tokenizer tokenizer(folder);
  const std::vector<int> start = tokenizer.encode(prompt.empty() ? "\n" : prompt);
  const auto [training, validation] =
      passages_of(tokenizer.encode(read_text(path)), std::min<std::int64_t>(length, model.config.context));
  create_directories(output);

  const nn::LoRAOptions options{.rank = rank, .alpha = 2.0 * rank, .dropout = 0.05};
  const nn::LoRA lora(model.store, {"c_attn"}, options);
  const auto adapted = [&](const Var& tokens, const nn::Mode& mode) {
    return lora(model.head(model.features(tokens)), mode);
  };
  const auto update = [&, weights = lora.adapters().parameters()](const Var& loss, const train::Clock& clock) {
    return train::adamw(weights, train::clip_by_norm(grad(loss, weights), 1),
                        {.lr = rate * train::cosine_decay(clock, {.warmup = clock.steps / 10})});
  };
  train::Trainer trainer(next_character(adapted), update, {training}, settings.applied_to({.batch_size = batch_size}));
  const double before = trainer.evaluate({validation})["loss"];
  settings.fit(trainer);
  std::printf("validation loss %.3f before, %.3f after\n", before, trainer.evaluate({validation})["loss"]);
  save_for_peft(output, lora, options);
  std::cout << "wrote the adapters to " << output.string() << "\n\n";

  lora.merge();
  for (const int token : continued(start, model, temperature, settings.seed)) std::cout << tokenizer.decode(token);
  std::cout << '\n';
} catch (const std::exception& error) {
  return report(error);
}
