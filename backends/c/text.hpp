// The spelling of C: types, literals, subscripts, comments and layout.
#pragma once

#include <set>
#include <string>

#include "core/function_ref.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::c99 {

using Texts = std::vector<std::string>;

std::string type_name(DType dtype);
// Exact, and a constant expression.
std::string literal(DType dtype, ir::Word word);

// The sum of index * stride, as in "i * 64 + j". Indices that are numbers are multiplied out.
std::string offset_of(const Texts& index, const Extents& strides, std::int64_t start = 0);
std::string moved(const std::string& pointer, const std::string& offset);

// What stands for $name in a pattern.
struct Fill {
  Fill(std::string_view key, std::string value) : name(key), text(std::move(value)) {}
  Fill(std::string_view key, std::int64_t value) : name(key), text(std::to_string(value)) {}

  std::string_view name;
  std::string text;
};
using Fills = std::vector<Fill>;

// What is filled in is never read as a pattern itself.
std::string filled(std::string_view pattern, FunctionRef<std::string(std::string_view name)> text_for);
// Besides the fills, $T is the dtype's type, and $f the suffix of its literals and of its functions in <math.h>.
std::string filled(std::string_view pattern, DType dtype, const Fills& fills = {});

// Any bytes, as printable ASCII that can neither end a comment, open one, nor join two lines.
std::string comment_safe(std::string_view text);

// The identifiers outside comments.
std::set<std::string, std::less<>> words_in(std::string_view code);

// Indents each line by the braces that are open, and breaks long lines at commas.
std::string laid_out(std::string_view code);

}  // namespace tenon::c99
