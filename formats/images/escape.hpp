// The way out of a C library whose error handler must not return.
#pragma once

#include <array>
#include <csetjmp>

#include "formats/errors.hpp"

namespace tenon::io {

class Escape {
 public:
  // Turns a `leave` during `calls` into a FileError. The jump runs no destructors, so `calls` must not need any.
  void guard(FunctionRef<void()> calls) {
    if (setjmp(place_) != 0) fail("{}", message_.data());
    calls();
  }

  [[noreturn]] void leave(std::string_view cause, std::string_view detail = "") {
    *fmt::format_to_n(message_.data(), message_.size() - 1, "{}{}", cause, detail).out = '\0';
    std::longjmp(place_, 1);
  }

 private:
  std::jmp_buf place_ = {};
  std::array<char, 256> message_ = {};
};

}  // namespace tenon::io
