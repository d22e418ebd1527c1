#include "backends/c/module.hpp"

#include <fmt/format.h>

#include <cstring>

#include "core/array.hpp"

namespace tenon::c99 {
namespace {

// The bytes that a few elements take. Constants no larger are told apart by their values, and others by their address.
constexpr std::int64_t most_bytes_compared = 256;

void append_initialiser(std::string& text, const Tensor& elements) {
  constexpr std::size_t width = 120;
  const auto size = static_cast<std::size_t>(size_of(elements.dtype()));
  const std::byte* next = array_of(elements).data;
  std::size_t line_start = text.rfind('\n') + 1;
  text += '{';
  for (std::int64_t left = elements.size(); left-- > 0; next += size) {
    ir::Word word = 0;
    std::memcpy(&word, next, size);
    const std::string number = literal(elements.dtype(), word);
    if (text.size() - line_start + number.size() + 3 > width) {
      line_start = text.size() + 1;
      text += "\n  ";
    } else if (text.back() == ',') {
      text += ' ';
    }
    text.append(number).append(left > 0 ? "," : "};\n");
  }
}

}  // namespace

std::string Module::macro(std::string_view word) const { return fmt::format("{}_{}", in_upper_case(name_), word); }

std::string Module::macro(Fault fault) const {
  switch (fault) {
    case Fault::bad_index: return macro("BAD_INDEX");
    case Fault::numeric_failure: return macro("NUMERIC_FAILURE");
    case Fault::too_many_steps: break;
  }
  return macro("TOO_MANY_STEPS");
}

std::string Module::function(const std::string& word, bool is_numbered, const std::string& text) {
  std::string& name = names_by_content_[text];
  if (!name.empty()) return name;
  name = is_numbered ? names.numbered(name_ + "_" + word) : names.unique(name_ + "_" + word);
  constexpr std::string_view place = "$name";
  definitions_.push_back({name, laid_out(std::string(text).replace(text.find(place), place.size(), name))});
  return name;
}

std::string Module::kernel(const std::string& stem, const std::string& signature, const std::string& body) {
  return function(stem, true, fmt::format("static {} {} {{\n{}\n}}", macro("NOINLINE"), signature, body));
}

std::string Module::helper(const std::string& stem, const std::string& signature, const std::string& body) {
  return function(stem, false, fmt::format("static inline {} {{\n{}\n}}", signature, body));
}

void Module::label(const Tensor& value, std::string name) { labels_[array_of(value).data] = {std::move(name), value}; }

std::string Module::constant(const Tensor& value) {
  const std::byte* data = array_of(value).data;
  const std::int64_t bytes = value.size() * size_of(value.dtype());
  const std::string content = bytes <= most_bytes_compared
                                  ? std::string(reinterpret_cast<const char*>(data), static_cast<std::size_t>(bytes))
                                  : fmt::format("{}", fmt::ptr(data));
  std::string& name = names_by_content_[fmt::format("{} {} {}", name_of(value.dtype()), bytes, content)];
  if (!name.empty()) return name;

  const auto found = labels_.find(data);
  const std::string label = found != labels_.end() ? found->second.first : "", word = word_from(label);
  name = names.numbered(name_ + "_" + (word.empty() ? "constant" : in_lower_case(word)));
  const std::string comment = fmt::format("/* {}{}{}{} */", comment_safe(label), label.empty() ? "" : ": ",
                                          name_of(value.dtype()), str(value.shape()));
  definitions_.push_back(
      {name, fmt::format("{}\nstatic const {} {}[{}] = ", comment, type_name(value.dtype()), name, value.size()),
       value});
  return name;
}

std::string Module::definitions_for(std::string_view code) const {
  // Each definition uses only earlier ones.
  auto needed = words_in(code);
  for (auto definition = definitions_.rbegin(); definition != definitions_.rend(); ++definition)
    if (!definition->elements && needed.contains(definition->name)) needed.merge(words_in(definition->text));

  std::string constants, functions;
  for (const auto& [name, text, elements] : definitions_) {
    if (!needed.contains(name)) continue;
    (elements ? constants : functions).append("\n").append(text);
    if (elements) append_initialiser(constants, *elements);
  }
  return std::move(constants) + functions;
}

}  // namespace tenon::c99
