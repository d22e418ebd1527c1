#include "formats/encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>

#include "formats/errors.hpp"

namespace tenon::io {
namespace {

using namespace std::string_view_literals;

struct Marked {
  std::string_view mark;
  const char* encoding;
};
// The mark of UTF-32LE starts with that of UTF-16LE.
constexpr std::array<Marked, 4> wide_encodings = {{{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                   {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                   {"\xFF\xFE", "UTF-16LE"},
                                                   {"\xFE\xFF", "UTF-16BE"}}};

// Nothing if the bytes are not valid in `from`.
std::optional<std::string> recoded(std::string_view bytes, const char* from, const char* to) {
  iconv_t opened = iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(opened) == -1) fail("this system cannot convert {} to {}", from, to);
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text;
  char* next = const_cast<char*>(bytes.data());
  for (std::size_t left = bytes.size(); left > 0;) {
    std::array<char, 4096> buffer{};
    char* end = buffer.data();
    std::size_t room = buffer.size();
    if (iconv(converter.get(), &next, &left, &end, &room) == SIZE_MAX && errno != E2BIG) return std::nullopt;
    text.append(buffer.data(), end);
  }
  return text;
}

}  // namespace

bool is_utf8(std::string_view text) {
  const auto is_ascii = [](char c) { return static_cast<unsigned char>(c) < 0x80; };
  return std::ranges::all_of(text, is_ascii) || recoded(text, "UTF-8", "UTF-16LE");
}

std::string as_utf8(std::string bytes) {
  for (const auto& [mark, encoding] : wide_encodings) {
    if (!bytes.starts_with(mark)) continue;
    if (auto text = recoded(std::string_view(bytes).substr(mark.size()), encoding, "UTF-8")) return std::move(*text);
    fail("it starts as {} does, but is not valid in that encoding", encoding);
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (is_utf8(bytes)) return bytes;
  if (auto text = recoded(bytes, "WINDOWS-1252", "UTF-8")) return std::move(*text);
  fail("it is not text in UTF-8, UTF-16 or Windows-1252");
}

}  // namespace tenon::io
