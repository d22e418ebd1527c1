#pragma once

#include <string>
#include <string_view>

namespace tenon {

// A JSON string that is also safe inside an HTML script element.
std::string json_string(std::string_view text);

std::string json_array(const auto& items, const auto& as_json) {
  std::string text = "[";
  for (const auto& item : items) text.append(text.size() > 1 ? "," : "").append(as_json(item));
  return text + "]";
}

}  // namespace tenon
