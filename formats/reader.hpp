// Bytes in order, from a file or from a part of one.
#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/function_ref.hpp"

namespace tenon::io {

// Fills the span and returns its size, or less at the end.
using Source = std::function<std::size_t(std::span<char>)>;

// Takes no more from its source than it is asked for. Each `what` names the bytes in errors: "its header".
class Reader {
 public:
  explicit Reader(Source source, std::optional<std::int64_t> size = {}, std::optional<int> descriptor = {});

  // The next bytes, or fewer at the end. Memory grows only as they arrive.
  std::string_view peek(std::size_t count);
  // Any number of the next bytes; none only at the end.
  std::string_view peek_some();
  // Passes bytes that were peeked at.
  void skip(std::size_t count);
  std::size_t read_some(std::span<char> into);

  // Throws unless the bytes are there, so that a header that lies about a size costs nothing.
  void require(std::int64_t count, std::string_view what);
  void read_into(std::span<char> into, std::string_view what);
  std::string read(std::int64_t count, std::string_view what);
  std::uint64_t read_unsigned(int bytes, std::endian order, std::string_view what);
  std::string read_rest(std::string_view what);
  void expect_end();

  // Not known of a pipe or of compressed bytes.
  std::optional<std::int64_t> remaining() const;
  // Set if the bytes are those of a whole regular file, for a format that must seek. Read no more after using it.
  std::optional<int> descriptor() const { return descriptor_; }

 private:
  std::string_view buffered() const { return std::string_view(buffer_).substr(start_); }
  std::size_t pull(std::span<char> into);

  Source source_;
  std::optional<std::int64_t> unpulled_;
  std::optional<int> descriptor_;
  std::string buffer_;
  std::size_t start_ = 0;
};

std::uint64_t unsigned_from(std::string_view bytes, std::endian order);

// A LimitError if `what`, a plural, needs more than the memory limit.
void require_memory(std::int64_t bytes, std::string_view what);

// Hands `parse` the file's bytes, unzipped if they are gzipped, and puts the file's name in its errors.
void read_file(const std::filesystem::path& path, FunctionRef<void(Reader&)> parse);

}  // namespace tenon::io
