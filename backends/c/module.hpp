// The static functions and constants of one C file. Each name starts with the file's own, so that several files can be
// compiled as one. Equal definitions are shared, and only those that the entry points reach are printed.
#pragma once

#include <unordered_map>

#include "backends/c/names.hpp"
#include "backends/c/text.hpp"

namespace tenon::c99 {

// Why a call fails. It returns the number.
enum class Fault : std::uint8_t { bad_index = 1, numeric_failure, too_many_steps };

class Module {
 public:
  explicit Module(std::string function_name) : name_(std::move(function_name)) {}

  // "NET_WORD".
  std::string macro(std::string_view word) const;
  std::string macro(Fault fault) const;

  // These give the name of what they define. A `signature` has $name in its place, and a `body` has no braces around
  // it. A kernel is never inlined, which keeps the compiler's time in proportion to the file.
  std::string kernel(const std::string& stem, const std::string& signature, const std::string& body);
  std::string helper(const std::string& stem, const std::string& signature, const std::string& body);
  // The tensor is dense, and not empty.
  std::string constant(const Tensor& value);
  // What to call that tensor, should it become a constant.
  void label(const Tensor& value, std::string name);

  // Whatever `code` needs, in an order that compiles.
  std::string definitions_for(std::string_view code) const;

  Names names;

 private:
  struct Definition {
    std::string name, text;
    std::optional<Tensor> elements = {};
  };
  std::string function(const std::string& word, bool is_numbered, const std::string& text);

  std::string name_;
  std::vector<Definition> definitions_;
  std::unordered_map<std::string, std::string> names_by_content_;
  // By address, which holding the tensor keeps from being used again.
  std::map<const std::byte*, std::pair<std::string, Tensor>> labels_;
};

}  // namespace tenon::c99
