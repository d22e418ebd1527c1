// A file that is written a little at a time, while others may read it.
#pragma once

#include <filesystem>
#include <string>

namespace tenon::io {

class GrowingFile {
 public:
  explicit GrowingFile(std::filesystem::path path) : path_(std::move(path)) {}

  void add(std::string_view bytes) { pending_ += bytes; }
  // Appends all that was added. After a FileError the file is as it was, and the bytes wait for the next try.
  void flush();

 private:
  std::filesystem::path path_;
  std::string pending_;
};

}  // namespace tenon::io
