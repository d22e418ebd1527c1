// Text in the encodings that people save it in.
#pragma once

#include <string>
#include <string_view>

namespace tenon::io {

bool is_utf8(std::string_view text);

// Follows a byte-order mark, and drops it. Without one, what is not UTF-8 is taken for Windows-1252.
std::string as_utf8(std::string bytes);
std::string from_windows_1252(std::string_view bytes);

}  // namespace tenon::io
