// The words, numbers and marks of graph text. Errors give the file, the line and the column.
#pragma once

#include <fmt/core.h>
#include <tenon/error.hpp>

#include <charconv>

#include "core/function_ref.hpp"

namespace tenon {

// Cheap to copy, for looking ahead and for coming back.
class Scanner {
 public:
  Scanner(std::string_view text, const char* file) : text_(text), file_(file) {}

  // Passes blank lines and comments. False at the end of the text.
  bool next_line();
  bool at_line_end();
  void end_line();
  void skip_line();
  // The next character that is not a space, or 0.
  char peek();

  bool take(char mark);
  void expect(char mark);
  bool take_word(std::string_view word);
  void expect_word(std::string_view word);
  std::string_view word(std::string_view what);
  // A word, or text in quotes.
  std::string name(std::string_view what);
  // Items between marks, with commas between them.
  void list(char open, char close, FunctionRef<void()> item);

  template <class T>
  bool take_number(T& value) {
    peek();
    const auto [end, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
    if (error == std::errc::result_out_of_range) fail("this number is out of range");
    return error == std::errc() && pass_number(end);
  }
  template <class T>
  T number(std::string_view what) {
    T value{};
    if (!take_number(value)) fail_for(what);
    return value;
  }

  std::size_t remaining() const { return text_.size() - position_; }
  const char* file() const { return file_; }
  int line() const { return line_; }

  template <class Kind = FileError>
  [[noreturn]] void fail(std::string_view cause) const {
    throw Kind(fmt::format("{}:{}:{}: {}", file_, line_, position_ - line_start_ + 1, cause));
  }
  [[noreturn]] void fail_for(std::string_view expected) const;
  // Runs code that knows nothing of the text, and puts this place in its errors.
  void blame(FunctionRef<void()> action) const;

 private:
  bool pass_number(const char* end);
  std::string_view next_word();
  char escaped();

  std::string_view text_;
  const char* file_;
  std::size_t position_ = 0, line_start_ = 0;
  int line_ = 1;
};

}  // namespace tenon
