#include "formats/tensors/tensor_source.hpp"

#include "core/lazy_copy.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"
#include "formats/tensors/stored.hpp"

namespace tenon {

struct TensorSource::File {
  File(std::filesystem::path name, int descriptor) : path(std::move(name)), bytes(descriptor) {}

  Tensor read(const std::string& name, std::int64_t first, const Extents& shape) const {
    const io::SafetensorsEntry& entry = entries.at(name);
    std::int64_t position = elements_start + entry.begin + first * entry.type.bytes;
    const auto from_file = [&](std::span<char> into) {
      bytes.read(position, into);
      position += std::ssize(into);
      return into.size();
    };
    io::Reader reader(from_file, count_of(shape) * entry.type.bytes);
    Tensor tensor;
    io::about(fmt::format("{}: {}", path.string(), io::excerpt(name)),
              [&] { tensor = io::read_elements(reader, entry.type, std::endian::little, shape); });
    return tensor;
  }

  std::filesystem::path path;
  io::OpenFile bytes;
  std::int64_t elements_start = 0;
  std::map<std::string, io::SafetensorsEntry> entries;
};

TensorSource::TensorSource(Archive archive) : archive_(std::move(archive)) {
  for (const auto& [name, tensor] : archive_.tensors) types_.emplace(name, Type{tensor.dtype(), tensor.shape()});
}

TensorSource::TensorSource(const std::filesystem::path& path, FunctionRef<Archive()> read_whole) {
  const auto read_header = [&](io::Reader& reader) {
    const std::optional<int> descriptor = reader.descriptor();
    if (!descriptor || !io::is_safetensors(reader)) return;
    const auto file = std::make_shared<File>(path, *descriptor);
    const std::int64_t size = reader.remaining().value_or(0);
    io::SafetensorsHeader header = io::read_safetensors_header(reader);
    file->elements_start = size - reader.remaining().value_or(0);
    if (file->elements_start + (header.entries.empty() ? 0 : header.entries.back().end) < size) reader.expect_end();
    for (const io::SafetensorsEntry& entry : header.entries) {
      types_.emplace(entry.name, Type{io::widened(entry.type), entry.shape});
      file->entries.emplace(entry.name, entry);
    }
    archive_.metadata = std::move(header.metadata);
    file_ = file;
  };
  // A pipe can be opened only once.
  if (std::error_code absent; is_regular_file(path, absent)) io::read_file(path, read_header);
  if (!file_) *this = TensorSource(read_whole());
}

Tensor TensorSource::read(const std::string& name) const {
  return file_ ? lazy_copy(file_->read(name, 0, file_->entries.at(name).shape)) : archive_.tensors.at(name);
}

Tensor TensorSource::read(const std::string& name, std::int64_t first, std::int64_t count) const {
  if (file_) return file_->read(name, first, {count});
  const Tensor whole = io::dense_on_cpu(archive_.tensors.at(name));
  return whole.reshape({whole.size()}).slice(0, first, first + count);
}

void TensorSource::for_each_piece(const std::string& name, const Tensor& other,
                                  FunctionRef<void(const Tensor&, const Tensor&)> visit) const {
  if (other.size() == 0) return;
  if (!file_) return visit(other, only_to_read(archive_.tensors.at(name)));
  const Tensor rows = is_dense(other.shape(), other.strides()) ? other.reshape({other.size()}) : other;
  const std::int64_t row_size = rows.size() / rows.shape()[0], step = ceil_div(piece_size, row_size);
  for (std::int64_t first = 0; first < rows.shape()[0]; first += step) {
    const Tensor piece = rows.slice(0, first, first + step);
    visit(piece, file_->read(name, first * row_size, piece.shape()));
  }
}

}  // namespace tenon
