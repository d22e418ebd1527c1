// Named tensors to load from: in memory, or still in their file, from which they can be read a piece at a time.
#pragma once

#include "core/function_ref.hpp"
#include "formats/tensors/safetensors.hpp"
#include "graph/node.hpp"

namespace tenon {

class TensorSource {
 public:
  explicit TensorSource(Archive archive);
  // Reads only the header of a plain safetensors file, and keeps the file open. Any other, such as a pipe or a
  // compressed one, is left to `read_whole`.
  TensorSource(const std::filesystem::path& path, FunctionRef<Archive()> read_whole);

  const std::map<std::string, Type>& types() const { return types_; }
  const std::map<std::string, std::string>& metadata() const { return archive_.metadata; }
  bool is_in_memory() const { return file_ == nullptr; }

  Tensor read(const std::string& name) const;
  // `count` elements from `first` on, in row-major order, as a vector that must not be written.
  Tensor read(const std::string& name, std::int64_t first, std::int64_t count) const;
  // Cuts `other`, which has the same shape, into small views, and visits each with the same part of the named tensor.
  // It must be dense, or the transpose of a dense one.
  void for_each_piece(const std::string& name, const Tensor& other,
                      FunctionRef<void(const Tensor& of_other, const Tensor& of_source)> visit) const;

  // Enough elements to make the cost of a read small, and few enough to stay in cache.
  static constexpr std::int64_t piece_size = 1 << 16;

 private:
  struct File;

  Archive archive_;
  std::map<std::string, Type> types_;
  std::shared_ptr<const File> file_;
};

}  // namespace tenon
