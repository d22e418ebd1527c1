#include "formats/encoding.hpp"

#include <iconv.h>
#include <utf8.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>

#include "formats/errors.hpp"

namespace tenon::io {
namespace {

using namespace std::string_view_literals;

struct Marked {
  std::string_view mark;
  const char* encoding;
};
// Byte-order marks. That of UTF-32LE starts with that of UTF-16LE.
constexpr std::array<Marked, 4> wide_encodings = {{{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                   {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                   {"\xFF\xFE", "UTF-16LE"},
                                                   {"\xFE\xFF", "UTF-16BE"}}};

std::string converted(std::string_view bytes, const char* encoding, std::string_view refusal) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1) fail("this system cannot convert {} to UTF-8", encoding);
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text;
  char* next = const_cast<char*>(bytes.data());
  for (std::size_t left = bytes.size(); left > 0;) {
    std::array<char, 4096> buffer{};
    char* end = buffer.data();
    std::size_t room = buffer.size();
    if (iconv(converter.get(), &next, &left, &end, &room) == SIZE_MAX && errno != E2BIG) fail("{}", refusal);
    text.append(buffer.data(), end);
  }
  return text;
}

}  // namespace

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

// Nothing is guessed from the letters. A table has too few for that: uchardet and ICU each misread over a quarter of
// tables with one accent or symbol in Windows-1252, and uchardet some in UTF-8 too.
std::string as_utf8(std::string bytes) {
  for (const auto& [mark, encoding] : wide_encodings) {
    if (bytes.starts_with(mark))
      return converted(std::string_view(bytes).substr(mark.size()), encoding,
                       fmt::format("it starts as {} does, but is not valid in that encoding", encoding));
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (is_utf8(bytes)) return bytes;
  return converted(bytes, "WINDOWS-1252", "it is not text in UTF-8, UTF-16 or Windows-1252");
}

}  // namespace tenon::io
