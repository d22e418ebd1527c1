#include "formats/onnx/import/translations.hpp"

#include "core/never_destroyed.hpp"
#include "formats/errors.hpp"
#include "formats/onnx/elements.hpp"

namespace tenon::onnx {
namespace {

std::vector<std::string_view> split_at(char separator, std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t start = 0; start < text.size(); start += words.back().size() + 1)
    words.push_back(text.substr(start, text.find(separator, start) - start));
  return words;
}

std::optional<std::string> objection_to_element(std::string_view name, Element element) {
  if (dtype_of(element)) return std::nullopt;
  return fmt::format("its attribute \"{}\" needs {}, which Tenon lacks", name, name_of(element));
}

std::optional<std::string> objection_to_words(std::string_view name, const Attribute& value, std::string_view choices) {
  std::vector<std::string> words;
  if (const auto* word = std::get_if<std::string>(&value)) words = {*word};
  if (const auto* list = std::get_if<std::vector<std::string>>(&value)) words = *list;
  for (const std::string& word : words)
    if (std::ranges::count(split_at('|', choices), word) == 0)
      return fmt::format("its attribute \"{}\" is {}, but Tenon takes only {}", name, io::excerpt(word), choices);
  return std::nullopt;
}

}  // namespace

const std::map<std::string_view, Translation>& all_translations() {
  static const NeverDestroyed all([] {
    std::map<std::string_view, Translation> by_name;
    for (const auto family : {attention_ops, control_ops, conversion_ops, elementwise_ops, indexing_ops, loss_ops,
                              making_ops, normalisation_ops, pool_ops, product_ops, recurrent_ops, reduction_ops,
                              resizing_ops, sampling_ops, scatter_ops, sequence_ops, shape_ops, window_ops})
      for (const Translation& translation : family()) by_name.emplace(translation.op, translation);
    return by_name;
  }());
  return *all;
}

std::optional<std::string> objection_to(const Translation& translation, std::string_view name, const Attribute& value) {
  for (const std::string_view entry : split_at(' ', translation.attributes)) {
    if (entry.substr(0, entry.find_first_of("=:")) != name) continue;
    const std::string_view limit = entry.substr(name.size());
    const auto* number = std::get_if<std::int64_t>(&value);
    if (const auto* tensor = std::get_if<StoredTensor>(&value)) return objection_to_element(name, tensor->element);
    if (limit == ":dtype" && number != nullptr) return objection_to_element(name, element_numbered(*number));
    return limit.starts_with('=') ? objection_to_words(name, value, limit.substr(1)) : std::nullopt;
  }
  return fmt::format("Tenon does not take its attribute {}", io::excerpt(name));
}

}  // namespace tenon::onnx
