#include "graph/names.hpp"

#include <fmt/core.h>
#include <utf8.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "core/never_destroyed.hpp"

namespace tenon {

bool starts_word(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_word(char c) { return starts_word(c) || (c >= '0' && c <= '9') || c == '.'; }

std::string in_quotes(std::string_view name) {
  const bool is_text = utf8::is_valid(name.begin(), name.end());
  std::string text = "\"";
  for (const char c : name) {
    const unsigned byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') text += '\\';
    const bool escapes = byte < 0x20 || byte == 0x7F || (byte > 0x7F && !is_text);
    text += escapes ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return text + '"';
}

std::string word_or_quoted(std::string_view name) {
  const bool is_word = !name.empty() && starts_word(name[0]) && std::ranges::all_of(name, continues_word);
  return is_word && name != "inf" && name != "nan" ? std::string(name) : in_quotes(name);
}

const char* interned(std::string_view text) {
  constexpr std::size_t most_bytes = 16 << 20;
  static const NeverDestroyed<std::mutex> mutex;
  static const NeverDestroyed<std::set<std::string, std::less<>>> kept;
  const std::scoped_lock lock(*mutex);
  if (const auto found = kept->find(text); found != kept->end()) return found->c_str();
  static std::size_t bytes = 0;
  const std::size_t more = text.size() + sizeof(std::string);
  if (bytes + more > most_bytes) return "unknown";
  bytes += more;
  return kept->emplace(text).first->c_str();
}

}  // namespace tenon
