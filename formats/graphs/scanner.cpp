#include "formats/graphs/scanner.hpp"

#include <algorithm>

#include "graph/names.hpp"

namespace tenon {

char Scanner::peek() {
  position_ = std::min(text_.find_first_not_of(" \t\r", position_), text_.size());
  return remaining() > 0 ? text_[position_] : '\0';
}

bool Scanner::at_line_end() { return peek() == '\n' || peek() == '#' || remaining() == 0; }

void Scanner::skip_line() {
  position_ = line_start_ = std::min(text_.find('\n', position_), text_.size() - 1) + 1;
  ++line_;
}

void Scanner::end_line() {
  if (!at_line_end()) fail_for("the end of the line");
  if (remaining() > 0) skip_line();
}

bool Scanner::next_line() {
  while (at_line_end() && remaining() > 0) skip_line();
  return remaining() > 0;
}

bool Scanner::take(char mark) {
  if (peek() != mark) return false;
  ++position_;
  return true;
}

void Scanner::expect(char mark) {
  if (!take(mark)) fail_for(in_quotes({&mark, 1}));
}

std::string_view Scanner::next_word() {
  if (!starts_word(peek())) return {};
  const std::string_view rest = text_.substr(position_);
  return {rest.begin(), std::ranges::find_if_not(rest, continues_word)};
}

bool Scanner::take_word(std::string_view word) {
  if (next_word() != word) return false;
  position_ += word.size();
  return true;
}

void Scanner::expect_word(std::string_view word) {
  if (!take_word(word)) fail_for(in_quotes(word));
}

std::string_view Scanner::word(std::string_view what) {
  const std::string_view found = next_word();
  if (found.empty()) fail_for(what);
  position_ += found.size();
  return found;
}

char Scanner::escaped() {
  const std::string_view rest = text_.substr(position_, 4);
  if (rest.size() >= 2 && (rest[1] == '"' || rest[1] == '\\')) {
    position_ += 2;
    return rest[1];
  }
  unsigned char byte = 0;
  const char* end = rest.data() + rest.size();
  if (rest.size() < 4 || rest[1] != 'x' || std::from_chars(end - 2, end, byte, 16).ptr != end)
    fail(R"(a backslash must start \", \\ or \x and two hexadecimal digits)");
  position_ += 4;
  return static_cast<char>(byte);
}

std::string Scanner::name(std::string_view what) {
  if (!take('"')) return std::string(word(what));
  std::string text;
  while (remaining() > 0 && text_[position_] != '"' && text_[position_] != '\n')
    text += text_[position_] == '\\' ? escaped() : text_[position_++];
  if (remaining() == 0 || text_[position_] != '"') fail("the quotes are not closed");
  ++position_;
  return text;
}

void Scanner::list(char open, char close, FunctionRef<void()> item) {
  expect(open);
  if (take(close)) return;
  do item();
  while (take(','));
  if (!take(close)) fail_for(fmt::format("\",\" or \"{}\"", close));
}

// "info" starts as "inf" does.
bool Scanner::pass_number(const char* end) {
  const auto after = static_cast<std::size_t>(end - text_.data());
  if (after < text_.size() && continues_word(text_[after])) return false;
  position_ = after;
  return true;
}

void Scanner::fail_for(std::string_view expected) const {
  constexpr std::size_t most_shown = 20;
  const std::string_view rest = text_.substr(position_, most_shown), found = rest.substr(0, rest.find_first_of("\r\n"));
  fail(fmt::format("expected {}, but found {}", expected,
                   rest.empty()    ? "the end of the text"
                   : found.empty() ? "the end of the line"
                                   : in_quotes(found)));
}

void Scanner::blame(FunctionRef<void()> action) const {
  try {
    action();
  } catch (const LimitError& error) {
    fail<LimitError>(error.what());
  } catch (const Error& error) {
    fail(error.what());
  }
}

}  // namespace tenon
