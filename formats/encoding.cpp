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

// Nothing is guessed from the letters, since a table has too few of them. iconv takes the byte order from the mark, and
// drops it. UTF-32 comes first because its little-endian mark starts with that of UTF-16.
std::string as_utf8(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv))
    return converted(bytes, "UTF-32", "it starts as UTF-32 does, but is not valid in that encoding");
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    return converted(bytes, "UTF-16", "it starts as UTF-16 does, but is not valid in that encoding");
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (is_utf8(bytes)) return bytes;
  return from_windows_1252(bytes);
}

std::string from_windows_1252(std::string_view bytes) {
  return converted(bytes, "WINDOWS-1252", "it is not text in UTF-8, UTF-16 or Windows-1252");
}

}  // namespace tenon::io
