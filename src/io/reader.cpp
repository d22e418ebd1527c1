#include "io/reader.hpp"

#include <fmt/core.h>
#include <tenon/error.hpp>

#include <algorithm>
#include <system_error>

#include "core/memory.hpp"

namespace tenon {
namespace {

constexpr std::size_t chunk_bytes = 1U << 20U;

std::string system_cause() { return std::generic_category().message(errno); }

}  // namespace

Reader::Reader(const std::filesystem::path& path) : path_(path.string()), file_(gzopen(path_.c_str(), "rb"), gzclose) {
  if (!file_) fail(system_cause());
}

void Reader::fail(std::string_view cause) const { throw FileError(fmt::format("{}: {}", path_, cause)); }

std::size_t Reader::read_some(std::byte* into, std::size_t count) {
  const int got = gzread(file_.get(), into, static_cast<unsigned>(count));
  // A stream that is cut short shows only here: gzread itself reports a plain end of file.
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) fail(system_cause());
  if (status == Z_BUF_ERROR) fail("its gzip stream is cut short");
  if (status != Z_OK || got < 0) fail("its gzip stream is corrupt");
  return static_cast<std::size_t>(got);
}

std::vector<std::byte> Reader::read(std::int64_t count, std::string_view what) {
  if (count > memory_limit())
    throw LimitError(fmt::format("{} need {} bytes, but the memory limit is {}", what, count, memory_limit()));
  std::vector<std::byte> bytes;
  for (const auto total = static_cast<std::size_t>(count); bytes.size() < total;) {
    const std::size_t had = bytes.size(), wanted = std::min(chunk_bytes, total - had);
    bytes.resize(had + wanted);
    const std::size_t got = read_some(bytes.data() + had, wanted);
    if (got < wanted) fail(fmt::format("it ends after {} of the {} bytes of {}", had + got, total, what));
  }
  return bytes;
}

void Reader::expect_end() {
  std::byte extra{};
  if (read_some(&extra, 1) > 0) fail("it has more bytes than its header describes");
}

}  // namespace tenon
