#include "backends/c/text.hpp"

#include <fmt/format.h>

#include <bit>
#include <charconv>
#include <cmath>

#include "backends/c/names.hpp"
#include "graph/site.hpp"

namespace tenon::c99 {
namespace {

// The shortest decimal that reads back as the same number.
template <class T>
std::string float_literal(T value) {
  constexpr bool is_single = std::same_as<T, float>;
  if (!std::isfinite(value))
    return fmt::format("{}{}{}", std::signbit(value) ? "-" : "", is_single ? "" : "(double)",
                       std::isnan(value) ? "NAN" : "INFINITY");
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return is_single ? text + 'f' : text;
}

std::size_t end_of_word(std::string_view text, std::size_t start) {
  while (start < text.size() && is_in_identifiers(text[start])) ++start;
  return start;
}

void append_broken(std::string& text, std::string_view line, std::size_t indent) {
  constexpr std::size_t width = 120, continuation = 4, least_room = 40;
  const bool may_break = line.find("/*") == std::string_view::npos;
  for (std::size_t margin = indent; !line.empty(); margin = indent + continuation) {
    const std::size_t room = margin + least_room < width ? width - margin : least_room;
    const std::size_t comma = may_break && line.size() > room ? line.rfind(", ", room - 1) : std::string_view::npos;
    const std::size_t length = comma == std::string_view::npos ? line.size() : comma + 1;
    text.append(margin, ' ').append(line.substr(0, length)).push_back('\n');
    line.remove_prefix(std::min(length + 1, line.size()));
  }
}

}  // namespace

std::string type_name(DType dtype) {
  switch (dtype) {
    case boolean: return "bool";
    case u8: return "uint8_t";
    case i32: return "int32_t";
    case i64: return "int64_t";
    case f32: return "float";
    case f64: break;
  }
  return "double";
}

// The least integers have no literal, since their magnitudes do not fit.
std::string literal(DType dtype, ir::Word word) {
  const auto low = static_cast<std::uint32_t>(word);
  switch (dtype) {
    case boolean: return word != 0 ? "true" : "false";
    case u8: return std::to_string(word);
    case i32: return low == 1U << 31U ? "INT32_MIN" : std::to_string(static_cast<std::int32_t>(low));
    case i64: return word == ir::Word{1} << 63U ? "INT64_MIN" : std::to_string(static_cast<std::int64_t>(word));
    case f32: return float_literal(std::bit_cast<float>(low));
    case f64: break;
  }
  return float_literal(std::bit_cast<double>(word));
}

std::string offset_of(const Texts& index, const Extents& strides, std::int64_t start) {
  std::string sum;
  const auto add = [&](bool is_negative, const std::string& term) {
    if (!sum.empty()) sum += is_negative ? " - " : " + ";
    sum += sum.empty() && is_negative ? "-" + term : term;
  };
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const std::string& position = index[axis];
    const std::int64_t stride = strides[axis];
    const char* end = position.data() + position.size();
    if (std::int64_t number = 0; std::from_chars(position.data(), end, number).ptr == end) {
      start += number * stride;
    } else if (stride != 0) {
      const bool needs_brackets = position.find(' ') != std::string::npos && (stride != 1 || position[0] == '-');
      const std::string factor = needs_brackets ? "(" + position + ")" : position;
      add(stride < 0, std::abs(stride) == 1 ? factor : fmt::format("{} * {}", factor, std::abs(stride)));
    }
  }
  if (start != 0 || sum.empty()) add(start < 0, std::to_string(std::abs(start)));
  return sum;
}

// A pointer may not leave its array even halfway through a sum, hence the brackets.
std::string moved(const std::string& pointer, const std::string& offset) {
  if (offset == "0") return pointer;
  return pointer + (offset.find('-') == std::string::npos ? " + " + offset : " + (" + offset + ")");
}

std::string filled(std::string_view pattern, FunctionRef<std::string(std::string_view)> text_for) {
  std::string text;
  for (std::size_t mark = 0; (mark = pattern.find('$')) != std::string_view::npos;) {
    const std::size_t end = end_of_word(pattern, mark + 1);
    text.append(pattern.substr(0, mark)).append(text_for(pattern.substr(mark + 1, end - mark - 1)));
    pattern.remove_prefix(end);
  }
  return text.append(pattern);
}

std::string filled(std::string_view pattern, DType dtype, const Fills& fills) {
  return filled(pattern, [&](std::string_view name) -> std::string {
    if (const auto fill = std::ranges::find(fills, name, &Fill::name); fill != fills.end()) return fill->text;
    if (name == "T") return type_name(dtype);
    if (name != "f") fail<Error>("a pattern of C has nothing for ${}", name);
    return dtype == f32 ? "f" : "";
  });
}

std::string comment_safe(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string safe;
  for (const char c : text.substr(0, longest)) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '*' && c != '?' && c != '\\';
    safe += is_plain ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
  }
  return text.size() > longest ? safe + "..." : safe;
}

std::set<std::string, std::less<>> words_in(std::string_view code) {
  std::set<std::string, std::less<>> words;
  for (std::size_t start = 0; start < code.size();) {
    if (code.substr(start, 2) == "/*") start = code.find("*/", start + 2);
    const std::size_t end = end_of_word(code, start);
    if (end > start) words.emplace(code.substr(start, end - start));
    start = std::max(end, start + 1);
  }
  return words;
}

std::string laid_out(std::string_view code) {
  std::string text;
  for (std::size_t depth = 0; !code.empty();) {
    std::string_view line = code.substr(0, code.find('\n'));
    code.remove_prefix(std::min(line.size() + 1, code.size()));
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    if (line.starts_with('}')) --depth;
    append_broken(text, line, line.starts_with('#') ? 0 : 2 * depth);
    if (line.ends_with('{')) ++depth;
  }
  return text;
}

}  // namespace tenon::c99
