// Text as numbered characters, for the language models.
#pragma once

#include <tenon/tenon.hpp>

#include <fstream>
#include <set>
#include <sstream>

// A file, or the files under a directory in the order of their names.
inline std::string read_text(const std::filesystem::path& path) {
  std::set<std::filesystem::path> files;
  if (!is_directory(path)) {
    files.insert(path);
  } else {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path))
      if (entry.is_regular_file()) files.insert(entry);
  }
  std::ostringstream text;
  for (const auto& file : files) {
    const std::ifstream in(file, std::ios::binary);
    if (!in) throw tenon::FileError(file.string() + ": it cannot be opened");
    text << in.rdbuf();
    text.clear();  // An empty file counts as a failure.
  }
  return text.str();
}

struct Text {
  std::vector<std::string> alphabet;   // In UTF-8, in the order of first appearance.
  tenon::Tensor training, validation;  // i32[passages, length + 1]. A tenth of them are for validation.

  Text(const std::filesystem::path& path, std::int64_t length) {
    const std::string bytes = read_text(path);
    std::map<std::string, int> numbers;
    std::vector<int> characters;
    for (std::size_t start = 0, end = 1; start < bytes.size(); start = end++) {
      while (end < bytes.size() && (bytes[end] & 0xC0) == 0x80) ++end;
      const auto [entry, is_new] = numbers.emplace(bytes.substr(start, end - start), alphabet.size());
      if (is_new) alphabet.push_back(entry->first);
      characters.push_back(entry->second);
    }
    const std::int64_t passages = std::ssize(characters) / (length + 1);
    if (passages < 10)
      throw tenon::FileError(path.string() + ": it has fewer than " + std::to_string(10 * (length + 1)) +
                             " characters");
    characters.resize(static_cast<std::size_t>(passages * (length + 1)));
    const tenon::train::Batches parts({tenon::Tensor::from(characters, {passages, length + 1})},
                                      {.size = passages - passages / 10});
    training = parts.at(0)[0];
    validation = parts.at(1)[0];
  }
};

// How well `model`, which maps [batch, length] to [batch, length, alphabet], foresees each next character.
inline tenon::train::Objective next_character(const auto& model) {
  using namespace tenon;
  return [&model](const Vars& batch, const nn::Mode& mode) -> Vars {
    const Var scores = model(batch[0][{ellipsis, Slice{0, -1}}], mode), logits = reshape(scores, {-1, scores.dim(2)});
    const Var next = reshape(batch[0][{ellipsis, Slice{1}}], {-1});
    return {nn::cross_entropy(logits, next), nn::accuracy(logits, next)};
  };
}

// A draw from softmax(logits / temperature), by way of Gumbel noise.
inline tenon::Var sample(const tenon::Var& logits, double temperature, tenon::Rng rng) {
  return cast(argmax(logits - temperature * log(-log(maximum(rng.uniform(logits.shape()), 1e-30))), -1), tenon::i32);
}
