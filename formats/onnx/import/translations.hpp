// The table of ONNX's ops that Tenon takes.
#pragma once

#include "formats/onnx/import/call.hpp"

namespace tenon::onnx {

// An op of a later opset might have a new meaning under its old name.
inline constexpr std::int64_t newest_opset = 29;

struct Translation {
  std::string_view op;
  std::variant<Var (*)(const Call&), Values (*)(const Call&)> translate;
  // Every attribute that it understands, between spaces. "mode=a|b" takes only those words, and "to:dtype" only
  // Tenon's dtypes. So all of a model's nodes can be checked, even those after one that is refused.
  std::string_view attributes = {};
};
using Translations = std::vector<Translation>;

// One for each file of ops/.
Translations attention_ops();
Translations control_ops();
Translations conversion_ops();
Translations elementwise_ops();
Translations indexing_ops();
Translations loss_ops();
Translations making_ops();
Translations normalisation_ops();
Translations pool_ops();
Translations product_ops();
Translations recurrent_ops();
Translations reduction_ops();
Translations resizing_ops();
Translations sampling_ops();
Translations scatter_ops();
Translations sequence_ops();
Translations shape_ops();
Translations window_ops();

const std::map<std::string_view, Translation>& all_translations();
// Why the translation cannot take this attribute, if it cannot.
std::optional<std::string> objection_to(const Translation& translation, std::string_view name, const Attribute& value);

}  // namespace tenon::onnx
