// Users' names as C identifiers. No list can hold every macro that a platform defines, so all of them but the
// function's own get a prefix or a number, which no keyword or macro has.
#pragma once

#include <map>
#include <set>
#include <string>

namespace tenon::c99 {

bool is_in_identifiers(char c);

// Its ASCII letters and digits, with one underscore for each run of anything else between them. It may be empty.
std::string word_from(std::string_view name);

// That word, with "model_" in front if it starts with a digit or if C or C++ has a use for it.
std::string function_name_from(std::string_view name);

std::string in_upper_case(std::string word);
std::string in_lower_case(std::string word);

// The names that one file has given out.
class Names {
 public:
  // The word itself if it is free, and otherwise with a number.
  std::string unique(const std::string& word);
  // Always with a number: "tanh_1", "tanh_2".
  std::string numbered(const std::string& word);

 private:
  std::set<std::string> taken_;
  std::map<std::string, std::size_t> last_numbers_;
};

}  // namespace tenon::c99
