#include "formats/reader.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <utility>

#include "core/memory.hpp"
#include "formats/compression.hpp"
#include "formats/errors.hpp"

namespace tenon::io {
namespace {

constexpr std::size_t chunk_bytes = 1U << 16U;

[[noreturn]] void fail_short(std::int64_t found, std::int64_t wanted, std::string_view what) {
  fail("it ends after {} of the {} bytes of {}", found, wanted, what);
}

// Pipes, and the files of /proc, have bytes but no size.
std::optional<std::int64_t> size_if_known(std::FILE* file) {
  struct stat status = {};
  if (fstat(fileno(file), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) return std::nullopt;
  return status.st_size;
}

}  // namespace

Reader::Reader(Source source, std::optional<std::int64_t> size, std::optional<int> descriptor)
    : source_(std::move(source)), unpulled_(size), descriptor_(descriptor) {}

std::size_t Reader::pull(std::span<char> into) {
  if (unpulled_) into = into.first(std::min(into.size(), static_cast<std::size_t>(*unpulled_)));
  const std::size_t got = into.empty() ? 0 : source_(into);
  if (unpulled_) *unpulled_ -= static_cast<std::int64_t>(got);
  return got;
}

std::optional<std::int64_t> Reader::remaining() const {
  if (!unpulled_) return std::nullopt;
  return *unpulled_ + std::ssize(buffered());
}

std::string_view Reader::peek(std::size_t count) {
  while (buffered().size() < count) {
    buffer_.erase(0, std::exchange(start_, 0));
    const std::size_t had = buffer_.size(), wanted = std::min(chunk_bytes, count - had);
    buffer_.resize(had + wanted);
    buffer_.resize(had + pull(std::span(buffer_).subspan(had)));
    if (buffer_.size() < had + wanted) break;
  }
  return buffered().substr(0, count);
}

std::string_view Reader::peek_some() { return buffered().empty() ? peek(chunk_bytes) : buffered(); }

void Reader::skip(std::size_t count) { start_ += count; }

std::size_t Reader::read_some(std::span<char> into) {
  const std::size_t copied = buffered().copy(into.data(), into.size());
  skip(copied);
  return copied + pull(into.subspan(copied));
}

void Reader::require(std::int64_t count, std::string_view what) {
  const std::optional<std::int64_t> known = remaining();
  if (!known && count > memory_limit())
    fail<LimitError>("the {} bytes of {} are over the memory limit of {}", count, what, memory_limit());
  const std::int64_t found = known ? *known : std::ssize(peek(static_cast<std::size_t>(count)));
  if (found < count) fail_short(found, count, what);
}

void Reader::read_into(std::span<char> into, std::string_view what) {
  const std::size_t got = read_some(into);
  if (got < into.size()) fail_short(static_cast<std::int64_t>(got), std::ssize(into), what);
}

std::string Reader::read(std::int64_t count, std::string_view what) {
  require(count, what);
  std::string bytes(static_cast<std::size_t>(count), '\0');
  read_into(bytes, what);
  return bytes;
}

std::uint64_t Reader::read_unsigned(int bytes, std::endian order, std::string_view what) {
  return unsigned_from(read(bytes, what), order);
}

std::string Reader::read_rest(std::string_view what) {
  require_memory(remaining().value_or(0), what);
  std::string bytes;
  bytes.reserve(static_cast<std::size_t>(remaining().value_or(0)));
  for (std::string_view chunk = peek_some(); !chunk.empty(); chunk = peek_some()) {
    require_memory(std::ssize(bytes) + std::ssize(chunk), what);
    bytes += chunk;
    skip(chunk.size());
  }
  return bytes;
}

void Reader::expect_end() {
  if (!peek(1).empty()) fail("it has more bytes than its header describes");
}

std::uint64_t unsigned_from(std::string_view bytes, std::endian order) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i)
    value = value << 8U | static_cast<unsigned char>(bytes[order == std::endian::big ? i : bytes.size() - 1 - i]);
  return value;
}

void require_memory(std::int64_t bytes, std::string_view what) {
  if (bytes > memory_limit())
    fail<LimitError>("{} need {} bytes, but the memory limit is {}", what, bytes, memory_limit());
}

void read_file(const std::filesystem::path& path, FunctionRef<void(Reader&)> parse) {
  about(path.string(), [&] {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
    if (!file) fail_with_errno();
    const auto from_file = [&](std::span<char> into) {
      const std::size_t got = std::fread(into.data(), 1, into.size(), file.get());
      if (std::ferror(file.get()) != 0) fail_with_errno();
      return got;
    };
    const std::optional<std::int64_t> size = size_if_known(file.get());
    Reader stored(from_file, size, size ? std::optional(fileno(file.get())) : std::nullopt);
    if (stored.peek(1).empty()) fail("it is empty");
    if (!is_gzip(stored)) return parse(stored);
    Reader unzipped(gunzipped(stored));
    parse(unzipped);
  });
}

}  // namespace tenon::io
