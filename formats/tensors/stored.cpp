#include "formats/tensors/stored.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"

namespace tenon::io {
namespace {

// Gives `count` pieces of a file, all of one length, as if they lay together. Those that do are read at once.
Source joined_pieces(const OpenFile& file, std::int64_t count, std::int64_t length,
                     FunctionRef<std::int64_t(std::int64_t piece)> position_of) {
  return [&file, count, length, position_of, given = std::int64_t{0}](std::span<char> into) mutable {
    for (std::span<char> rest = into; !rest.empty();) {
      std::int64_t next = given / length + 1, run = length - given % length;
      const std::int64_t start = position_of(next - 1) + given % length;
      for (; next < count && run < std::ssize(rest) && position_of(next) == start + run; ++next) run += length;
      run = std::min(run, std::ssize(rest));
      file.read(start, rest.first(static_cast<std::size_t>(run)));
      rest = rest.subspan(static_cast<std::size_t>(run));
      given += run;
    }
    return into.size();
  };
}

// The offset of each element, in row-major order.
Extents offsets_in(const Extents& shape, const Extents& strides) {
  Extents offsets{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Extents finer;
    for (const std::int64_t offset : offsets)
      for (std::int64_t i = 0; i < shape[axis]; ++i) finer.push_back(offset + i * strides[axis]);
    offsets = std::move(finer);
  }
  return offsets;
}

Tensor read_rows(const StoredTensor& stored, std::span<const std::int64_t> indices) {
  const DType dtype = widened(stored.type);
  const std::int64_t rows = std::ssize(indices);
  Extents shape = stored.shape;
  shape[0] = rows;
  if (count_of(shape) == 0) return allocate_tensor(shape, dtype);
  require_memory(count_of(shape) * size_of(dtype), "the elements of a batch");

  const auto position_of = [&](std::int64_t row, std::int64_t offset) {
    return stored.position + (indices[static_cast<std::size_t>(row)] * stored.strides[0] + offset) * stored.type.bytes;
  };
  const auto read = [&](std::int64_t pieces, std::int64_t length, FunctionRef<std::int64_t(std::int64_t)> start_of) {
    const std::int64_t bytes = length * stored.type.bytes;
    Reader reader(joined_pieces(*stored.file, pieces, bytes, start_of), pieces * bytes);
    return read_elements(reader, stored.type, stored.order, {pieces, length});
  };
  const Array row{dtype, {shape.begin() + 1, shape.end()}, {stored.strides.begin() + 1, stored.strides.end()}, {}, {}};
  const Footprint footprint = footprint_of(row);
  const std::int64_t lowest = footprint.start / size_of(dtype), span = footprint.bytes / size_of(dtype);

  // In Fortran order each row is spread over the whole file, so its elements are read one by one.
  if (span > std::max(std::abs(stored.strides[0]), count_of(row.shape))) {
    const Extents offsets = offsets_in(row.shape, row.strides);
    const Tensor columns = read(std::ssize(offsets) * rows, 1, [&](std::int64_t piece) {
      return position_of(piece % rows, offsets[static_cast<std::size_t>(piece / rows)]);
    });
    return columns.reshape({std::ssize(offsets), rows}).transpose().clone().reshape(shape);
  }
  Array view = array_of(read(rows, span, [&](std::int64_t piece) { return position_of(piece, lowest); }));
  view.shape = shape;
  view.strides = stored.strides;
  view.strides[0] = span;
  view.data -= footprint.start;
  return as_dense(tensor_of(std::move(view)));
}

struct Opened {
  std::shared_ptr<const OpenFile> file;
  std::int64_t elements_start = 0;
};

// `read_header` stops before the first element, and returns how many bytes the elements take.
Opened open_with(const std::filesystem::path& path, FunctionRef<std::int64_t(Reader&)> read_header) {
  Opened opened;
  read_file(path, [&](Reader& reader) {
    const std::optional<int> descriptor = reader.descriptor();
    if (!descriptor) fail("it is gzipped or is no regular file, so it can only be loaded whole");
    const std::int64_t size = reader.remaining().value_or(0), bytes = read_header(reader);
    reader.require(bytes, "its elements");
    if (reader.remaining() > bytes) reader.expect_end();
    opened = {std::make_shared<const OpenFile>(*descriptor), size - bytes};
  });
  return opened;
}

}  // namespace

OpenFile::OpenFile(int descriptor) : descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
  if (descriptor_ < 0) fail_with_errno();
}

OpenFile::~OpenFile() { close(descriptor_); }

void OpenFile::read(std::int64_t position, std::span<char> into) const {
  while (!into.empty()) {
    const ssize_t got = pread(descriptor_, into.data(), into.size(), position);
    if (got < 0) fail_with_errno();
    if (got == 0) fail("it has been cut short since it was opened");
    into = into.subspan(static_cast<std::size_t>(got));
    position += got;
  }
}

Tensor StoredTensor::rows(std::span<const std::int64_t> indices) const {
  Tensor rows;
  about(subject, [&] { rows = read_rows(*this, indices); });
  return rows;
}

StoredTensor open_npy(const std::filesystem::path& path) {
  NpyLayout layout{element_type_of(u8), std::endian::native, false, {}};
  const Opened opened = open_with(path, [&](Reader& reader) {
    layout = read_npy_header(reader);
    return count_of(layout.shape) * layout.type.bytes;
  });
  Extents strides = dense_strides(layout.shape);
  if (layout.is_fortran_order) {
    strides = dense_strides(Extents(layout.shape.rbegin(), layout.shape.rend()));
    std::ranges::reverse(strides);
  }
  return {opened.file, path.string(), layout.type, layout.order, layout.shape, strides, opened.elements_start};
}

std::map<std::string, StoredTensor> open_safetensors(const std::filesystem::path& path) {
  std::vector<SafetensorsEntry> entries;
  const Opened opened = open_with(path, [&](Reader& reader) {
    entries = read_safetensors_header(reader, /*must_fit_memory=*/false).entries;
    return entries.empty() ? 0 : entries.back().end;
  });
  std::map<std::string, StoredTensor> tensors;
  for (const SafetensorsEntry& entry : entries)
    tensors.emplace(entry.name, StoredTensor{opened.file, fmt::format("{}: {}", path.string(), excerpt(entry.name)),
                                             entry.type, std::endian::little, entry.shape, dense_strides(entry.shape),
                                             opened.elements_start + entry.begin});
  return tensors;
}

}  // namespace tenon::io
