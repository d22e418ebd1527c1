#include "formats/tables/splitting/text.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "formats/encoding.hpp"
#include "formats/errors.hpp"

namespace tenon::io {
namespace {

constexpr std::size_t block_bytes = 1U << 16U, none = std::string_view::npos;

bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }
bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xC0U) == 0x80; }

// Most of a table is ASCII, which is passed a word at a time.
bool is_mostly_ascii_utf8(std::string_view text) {
  for (const char *at = text.data(), *end = at + text.size(); at != end;) {
    for (std::uint64_t word = 0; end - at >= 8; at += 8) {
      std::memcpy(&word, at, 8);
      if ((word & 0x8080808080808080U) != 0) break;
    }
    const char* first = std::find_if_not(at, end, is_ascii);
    at = std::find_if(first, end, is_ascii);
    if (!is_utf8({first, at})) return false;
  }
  return true;
}

std::size_t line_ends_in(std::string_view text) {
  std::size_t count = 0;
  for (std::size_t at = text.find('\n'); at != none; at = text.find('\n', at + 1)) ++count;
  for (std::size_t at = text.find('\r'); at != none; at = text.find('\r', at + 1))
    count += at + 1 < text.size() && text[at + 1] == '\n' ? 0U : 1U;
  return count;
}

}  // namespace

Text::Text(Reader& reader) {
  const std::string_view start = reader.peek(4);
  const bool may_be_wide = start.starts_with("\xFF\xFE") || start.find("\xFE\xFF") != none;
  const std::size_t mark_bytes = start.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  if (reader.descriptor() && !may_be_wide) {
    descriptor_ = reader.descriptor();
    end_ = static_cast<std::size_t>(reader.remaining().value_or(0));
  } else if (may_be_wide || reader.peek(block_bytes).size() < block_bytes || !copy_to_file(reader)) {
    held_ = as_utf8(reader.read_rest("its lines"));
    end_ = held_.size();
  }
  if (descriptor_) start_ = mark_bytes;
  survey();
}

// False if no file can be made. The copy has no name, so it is gone once it is closed.
bool Text::copy_to_file(Reader& reader) {
  const TemporaryCopy& copy = copy_.emplace(reader);
  if (!copy.file) return false;
  descriptor_ = fileno(copy.file.get());
  end_ = copy.bytes;
  return true;
}

void Text::survey() {
  std::string block;
  for (std::size_t offset = 0; offset < size(); offset += block.size()) {
    block.clear();
    append_stored(block, offset, std::min(block_bytes, size() - offset));
    // The last character may be cut short, so the next block takes it.
    for (int left = 4; left > 0 && offset + block.size() < size(); --left) {
      const bool was_first_byte = !continues_character(block.back());
      block.pop_back();
      if (was_first_byte) break;
    }
    most_lines_ += line_ends_in(block);
    is_windows_1252_ = is_windows_1252_ || (descriptor_ && !is_mostly_ascii_utf8(block));
  }
  if (block.ends_with('\x1A')) --end_;  // The end of a file, under DOS.
}

void Text::append_stored(std::string& to, std::size_t offset, std::size_t count) const {
  std::size_t filled = to.size();
  require_memory(static_cast<std::int64_t>(filled + count), "its lines");
  offset += start_;
  if (!descriptor_) return static_cast<void>(to.append(held_, offset, count));
  for (to.resize(filled + count); filled < to.size();) {
    const ssize_t got = pread(*descriptor_, &to[filled], to.size() - filled, static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_with_errno();
    if (got == 0) fail("it changed while it was read");
    filled += static_cast<std::size_t>(got);
    offset += static_cast<std::size_t>(got);
  }
}

void Text::append(std::string& to, std::size_t& offset, std::size_t count) const {
  const std::size_t had = to.size();
  count = std::min(count, size() - offset);
  append_stored(to, offset, count);
  offset += count;
  if (is_windows_1252_) to.replace(had, count, from_windows_1252(std::string_view(to).substr(had)));
}

std::string_view whole_lines_of(std::string_view text) {
  // A line end of several characters may be cut short too.
  const std::size_t last_letter = text.find_last_not_of("\r\n");
  return text.substr(0, last_letter == none ? 0 : text.find_last_of("\r\n", last_letter) + 1);
}

}  // namespace tenon::io
