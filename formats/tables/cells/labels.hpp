// The different cells of a column of text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::io {

// Numbers texts in the order in which they first come. A column may have millions, so they share one string, and the
// hash table holds only their numbers.
class Labels {
 public:
  using Id = std::uint32_t;

  // Adds the text if it is new, which ends the life of earlier views.
  Id id_of(std::string_view text);
  // Starts to fetch what `id_of` will need from memory.
  void expect(std::string_view text) const;
  std::vector<std::string> texts_of(const std::vector<Id>& ids) const;
  std::string_view operator[](std::size_t id) const {
    return {letters_.data() + starts_[id], starts_[id + 1] - starts_[id]};
  }
  Id size() const { return static_cast<Id>(starts_.size() - 1); }
  // Puts the ids in the order of their texts' bytes. It frees the hash table, until a text is next looked up.
  void sort(std::vector<Id>& ids);

 private:
  void grow();

  std::string letters_;
  std::vector<std::size_t> starts_{0};
  // 0 if free, or else an id plus 1. The high bits that no id needs are the hash's, which spares most comparisons.
  std::vector<Id> slots_;
};

bool is_ascii(std::string_view text);
// The same bytes for text that looks the same: Unicode's NFC, with plain spaces for those that do not break.
std::string composed(std::string_view text);
// The same for spellings that differ only in case, width, spacing or a period at the end.
std::string folded(std::string_view text);

}  // namespace tenon::io
