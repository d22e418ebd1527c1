// Users' names, written so that they cannot pass for syntax.
#pragma once

#include <string>
#include <string_view>

namespace tenon {

bool starts_word(char c);
bool continues_word(char c);

// In double quotes, with \", \\ and \xNN for control characters and bytes that are not UTF-8.
std::string in_quotes(std::string_view name);
// As it is if it is a word, and not one for a number.
std::string word_or_quoted(std::string_view name);

// A copy that lives as long as the program, for an Origin. Files could fill memory with these, so after 16 MiB of them
// a new one is "unknown".
const char* interned(std::string_view text);

}  // namespace tenon
