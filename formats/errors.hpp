// Errors that say which file, and which part of it, they are about.
#pragma once

#include <fmt/core.h>
#include <tenon/error.hpp>

#include <string>
#include <string_view>

#include "core/function_ref.hpp"

namespace tenon::io {

template <class Kind = FileError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> cause, Args&&... args) {
  throw Kind(fmt::format(cause, std::forward<Args>(args)...));
}
// With the cause that errno gives.
[[noreturn]] void fail_with_errno();

// Puts `subject` in front of the errors of `action`.
void about(std::string_view subject, FunctionRef<void()> action);

// A file's own text, made fit for a message: quoted, short, and without control characters.
std::string excerpt(std::string_view text);

}  // namespace tenon::io
