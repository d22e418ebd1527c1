#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include <zlib.h>

namespace tenon {

// The bytes of a file, gzipped or not. Every failure is a FileError that names the file.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  // Memory grows only as bytes arrive, so a header that lies about the size costs nothing.
  std::vector<std::byte> read(std::int64_t count, std::string_view what);
  void expect_end();
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  std::size_t read_some(std::byte* into, std::size_t count);

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

}  // namespace tenon
