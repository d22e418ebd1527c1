// The LoRA example's model and tokenizer, against what tiny_gpt2.py saved from transformers and PEFT.
#include "examples/gpt2_tokenizer.hpp"
#include "support/check.hpp"

namespace tenon::testing {
namespace {

constexpr double tolerance = 2e-5;

struct Gpt2Example : ::testing::Test {
  std::filesystem::path folder = TENON_SOURCE_DIR "/tests/examples/tiny_gpt2";
  NamedTensors reference = load_named(folder / "reference.safetensors");
};

TEST_F(Gpt2Example, CutsTextAsTokenizersDoes) {
  const gpt2::Tokenizer tokenizer(folder);
  const auto bytes = reference.at("text").data<std::uint8_t>();
  const std::string text(bytes.begin(), bytes.end());
  const std::vector<int> tokens = tokenizer.encode(text);
  EXPECT_EQ(tokens, reference.at("tokens").to_vector<int>());
  std::string decoded;
  for (const int token : tokens) decoded += tokenizer.decode(token);
  EXPECT_EQ(decoded, text);
  EXPECT_ERROR(Error, "not UTF-8 at byte 5", tokenizer.encode("a caf\xE9 b"));
}

TEST_F(Gpt2Example, GivesTheLogitsAndGradientsOfPeft) {
  const gpt2::Model model(folder);
  const Var tokens = fed(reference.at("tokens")), logits = model.head(model.features(tokens))[0];
  expect_close(value_of(logits[Slice{-4}]), reference.at("last_logits"), tolerance);

  const nn::LoRA lora(model.store, {"c_attn", "mlp.c_proj"}, {.rank = 4, .alpha = 12});
  lora.adapters().load_state_dict(reference, {.ignore_extra = true, .strip_prefix = "base_model.model.transformer."});
  const Var loss = nn::cross_entropy(lora(logits, nn::Mode::evaluation())[Slice{0, -1}], tokens[{0, Slice{1}}]);
  expect_close(value_of(loss), reference.at("loss"), tolerance);
  const Vars factors = lora.adapters().parameters();
  const Tensors gradients = values_of(grad(loss, factors));
  ASSERT_EQ(std::ssize(factors), 4 * model.config.layers);
  for (std::size_t i = 0; i < factors.size(); ++i)
    expect_close(gradients[i], reference.at("gradient." + factors[i].name()), tolerance);

  lora.merge();
  expect_close(value_of(logits[Slice{-4}]), reference.at("merged_logits"), tolerance);
}

}  // namespace
}  // namespace tenon::testing
