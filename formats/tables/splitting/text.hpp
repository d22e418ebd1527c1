// A file's text as UTF-8, which can be read several times without being held in memory.
#pragma once

#include "formats/temporary_copy.hpp"

namespace tenon::io {

class Text {
 public:
  // Takes the rest of the reader, which must outlive it. A pipe or a gzipped file is copied to a temporary file, unless
  // it is short or none can be made. Then it is held whole, as UTF-16 and UTF-32 are.
  explicit Text(Reader& reader);

  // Appends up to `count` stored bytes from `offset` on, and moves the offset past them.
  void append(std::string& to, std::size_t& offset, std::size_t count) const;
  // Leaves out the first stored bytes.
  void skip(std::size_t count) { start_ += count; }

  // In stored bytes.
  std::size_t size() const { return end_ - start_; }
  // It has no more than these.
  std::size_t most_lines() const { return most_lines_; }

 private:
  void append_stored(std::string& to, std::size_t offset, std::size_t count) const;
  bool copy_to_file(Reader& reader);
  void survey();

  std::optional<TemporaryCopy> copy_;
  std::optional<int> descriptor_;
  std::string held_;  // If there is no descriptor.
  std::size_t start_ = 0, end_ = 0, most_lines_ = 1;
  bool is_windows_1252_ = false;
};

// Up to the start of the last line, which may be cut short.
std::string_view whole_lines_of(std::string_view text);

}  // namespace tenon::io
