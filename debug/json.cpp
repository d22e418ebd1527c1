#include "debug/json.hpp"

#include <fmt/core.h>

#include "formats/encoding.hpp"

namespace tenon {

std::string json_string(std::string_view text) {
  const bool is_text = io::is_utf8(text);
  std::string quoted = "\"";
  for (const char c : text) {
    const unsigned byte = static_cast<unsigned char>(c);
    const bool is_plain =
        byte >= 0x20 && (byte < 0x80 || is_text) && std::string_view("\"\\<").find(c) == std::string_view::npos;
    quoted += is_plain ? std::string(1, c) : fmt::format("\\u{:04x}", byte);
  }
  return quoted + '"';
}

}  // namespace tenon
