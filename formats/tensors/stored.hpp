// Tensors that are left in their files, and read a few rows at a time.
#pragma once

#include "formats/tensors/elements.hpp"

namespace tenon::io {

// It holds the file that was opened, so one that is saved over it meanwhile does not show.
class OpenFile {
 public:
  explicit OpenFile(int descriptor);  // Which it duplicates.
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  // Fills the span, or throws. Several threads may call it at once.
  void read(std::int64_t position, std::span<char> into) const;

 private:
  int descriptor_;
};

struct StoredTensor {
  std::shared_ptr<const OpenFile> file;
  std::string subject;  // Names it in errors.
  ElementType type;
  std::endian order;
  Extents shape, strides;
  std::int64_t position;  // Of its first element, in bytes.

  // Copies those places of axis 0, which must be in range, and converts them as `load` does. Unlike a gather from a
  // mapping, this leaves nothing of the file in the process's memory, and a file that has shrunk is only an error.
  Tensor rows(std::span<const std::int64_t> indices) const;
};

// These read only the header, and check it against the size of the file.
StoredTensor open_npy(const std::filesystem::path& path);
std::map<std::string, StoredTensor> open_safetensors(const std::filesystem::path& path);

// Where the elements are, if this is a mapped tensor or a view of one.
std::optional<StoredTensor> stored_behind(const Tensor& tensor);

}  // namespace tenon::io
