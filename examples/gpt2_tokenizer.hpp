// GPT-2's tokenizer: byte-pair encoding of UTF-8.
//
// A pattern cuts the text into words. Each starts as single bytes, and the pair of neighbours that comes first in
// merges.txt is joined, until no pair is listed:   " l" "o" "w"  ->  " l" "ow"  ->  " low"
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "gpt2.hpp"

namespace gpt2 {

class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& folder) {
    const nlohmann::json vocabulary = read_json(folder / "vocab.json");
    std::map<std::string, int> numbers;
    for (const auto& entry : vocabulary.items()) numbers[entry.key()] = entry.value();
    const auto number_of = [&](const std::string& spelling) {
      if (const auto found = numbers.find(spelling); found != numbers.end()) return found->second;
      throw FileError((folder / "vocab.json").string() + ": it lacks \"" + spelling + '"');
    };
    // The files spell each byte that is not a visible Latin-1 character as one from U+0100 on.
    for (std::size_t byte = 0, spare = 256; byte < 256; ++byte) {
      const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      const std::u32string letter(1, static_cast<char32_t>(is_visible ? byte : spare++));
      of_byte_[byte] = number_of(std::filesystem::path(letter).string());
      texts_[of_byte_[byte]] = static_cast<char>(byte);
    }
    std::istringstream lines(read_text(folder / "merges.txt"));
    for (std::string line, left, right; std::getline(lines, line);) {
      if (line.starts_with("#version") || !(std::istringstream(line) >> left >> right)) continue;
      const std::pair pair{number_of(left), number_of(right)};
      const int joined = number_of(left + right);
      merges_.emplace(pair, Merge{merges_.size(), joined});
      texts_[joined] = texts_[pair.first] + texts_[pair.second];
    }
  }

  // All of it is taken as plain text, "<|endoftext|>" too.
  std::vector<int> encode(std::string_view text) const {
    const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                               pcre2_match_data_free);
    const auto* bytes = reinterpret_cast<PCRE2_SPTR>(text.data());
    std::vector<int> tokens;
    for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
      // The first match checks the whole text.
      const std::uint32_t options = start == 0 ? 0 : PCRE2_NO_UTF_CHECK;
      if (pcre2_match(word_.get(), bytes, text.size(), start, options, match.get(), nullptr) < 0)
        throw Error("the text is not UTF-8 at byte " + std::to_string(pcre2_get_startchar(match.get())));
      end = pcre2_get_ovector_pointer(match.get())[1];
      add_word(text.substr(start, end - start), tokens);
    }
    return tokens;
  }

  // One that stands for no text, such as the end of a document, becomes a line break.
  std::string decode(int token) const { return texts_.contains(token) ? texts_.at(token) : "\n"; }

 private:
  struct Merge {
    std::size_t rank;
    int token;
  };

  static pcre2_code* word_pattern() {
    const char* pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    int error = 0;
    PCRE2_SIZE place = 0;
    return pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern), PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &error,
                         &place, nullptr);
  }

  // The pairs wait in a queue, so that a long word does not take quadratic time.
  void add_word(std::string_view word, std::vector<int>& tokens) const {
    std::map<std::size_t, int> parts;  // By the position of their first byte.
    for (const char byte : word) parts.emplace(parts.size(), of_byte_[static_cast<unsigned char>(byte)]);
    const auto merge_at = [&](std::size_t position) -> const Merge* {
      const auto left = parts.find(position), right = parts.upper_bound(position);
      if (left == parts.end() || right == parts.end()) return nullptr;
      const auto found = merges_.find({left->second, right->second});
      return found != merges_.end() ? &found->second : nullptr;
    };
    std::set<std::pair<std::size_t, std::size_t>> queue;  // Of ranks and positions.
    const auto offer = [&](std::size_t position) {
      if (const Merge* merge = merge_at(position)) queue.emplace(merge->rank, position);
    };
    for (std::size_t position = 0; position < word.size(); ++position) offer(position);
    while (!queue.empty()) {
      const auto [rank, position] = queue.extract(queue.begin()).value();
      const Merge* merge = merge_at(position);
      if (merge == nullptr || merge->rank != rank) continue;  // One of the pair has since been joined to another.
      parts[position] = merge->token;
      parts.erase(parts.upper_bound(position));
      offer(position);
      if (position > 0) offer(std::prev(parts.find(position))->first);
    }
    for (const auto& [position, token] : parts) tokens.push_back(token);
  }

  std::shared_ptr<pcre2_code> word_{word_pattern(), pcre2_code_free};
  std::array<int, 256> of_byte_ = {};
  std::map<std::pair<int, int>, Merge> merges_;
  std::map<int, std::string> texts_;
};

}  // namespace gpt2
