// Chooses the format for a file.
#include <tenon/io.hpp>

#include "io/errors.hpp"
#include "io/formats.hpp"

namespace tenon {
namespace {

using namespace io;

enum class Format { unknown, npy, idx, csv, tsv, npz, safetensors };

Format format_named(const std::filesystem::path& path) {
  const std::filesystem::path name = extension_of(path) == ".gz" ? path.stem() : path.filename();
  const std::string extension = extension_of(name);
  if (extension == ".npy") return Format::npy;
  if (extension == ".csv") return Format::csv;
  if (extension == ".tsv" || extension == ".tab") return Format::tsv;
  if (extension == ".npz") return Format::npz;
  if (extension == ".safetensors") return Format::safetensors;
  if (extension == ".idx" || name.string().ends_with("-ubyte")) return Format::idx;
  return Format::unknown;
}

// By its name, or failing that by its first bytes.
Format format_of(const std::filesystem::path& path, Reader& reader) {
  if (const Format named = format_named(path); named != Format::unknown) return named;
  if (is_npy(reader)) return Format::npy;
  if (is_npz(reader)) return Format::npz;
  // Both may start with two zeros, but only IDX has a type code next.
  if (is_idx(reader) && !(is_safetensors(reader) && reader.peek(3)[2] < 8)) return Format::idx;
  return is_safetensors(reader) ? Format::safetensors : Format::unknown;
}

}  // namespace

Tensor load(const std::filesystem::path& path) {
  Tensor tensor;
  read_file(path, [&](Reader& reader) {
    switch (format_of(path, reader)) {
      case Format::npy: tensor = read_npy(reader); return reader.expect_end();
      case Format::idx: tensor = read_idx(reader); return;
      case Format::csv: tensor = read_table(reader, {}, false).values; return;
      case Format::tsv: tensor = read_table(reader, {}, true).values; return;
      case Format::unknown: fail("it is not a .npy or IDX file; load_table reads a table under any name");
      default: fail("it holds named tensors; read it with load_named");
    }
  });
  return tensor;
}

Table load_table(const std::filesystem::path& path, const TableOptions& options) {
  Table table;
  read_file(path, [&](Reader& reader) { table = read_table(reader, options, format_named(path) == Format::tsv); });
  return table;
}

NamedTensors load_named(const std::filesystem::path& path) {
  NamedTensors tensors;
  read_file(path, [&](Reader& reader) {
    switch (format_of(path, reader)) {
      case Format::npz: tensors = read_npz(reader); return;
      case Format::safetensors: tensors = read_archive(reader).tensors; return;
      case Format::unknown: fail("it is not a .npz or safetensors file");
      default: fail("it holds one tensor with no name; read it with load");
    }
  });
  return tensors;
}

void save(const std::filesystem::path& path, const Tensor& tensor) {
  switch (format_named(path)) {
    case Format::npy: return write_file(path, [&](Sink out) { write_npy(out, tensor); });
    case Format::idx: return write_file(path, [&](Sink out) { write_idx(out, tensor); });
    case Format::csv: return write_file(path, [&](Sink out) { write_table(out, tensor, ','); });
    case Format::tsv: return write_file(path, [&](Sink out) { write_table(out, tensor, '\t'); });
    default: fail("{}: one tensor is saved as .npy, .idx, .csv or .tsv, with or without .gz", path.string());
  }
}

void save(const std::filesystem::path& path, const NamedTensors& tensors) {
  switch (format_named(path)) {
    case Format::npz: return write_file(path, [&](Sink out) { write_npz(out, tensors); });
    case Format::safetensors: return write_safetensors(path, {tensors});
    default: fail("{}: named tensors are saved as .safetensors or .npz, with or without .gz", path.string());
  }
}

}  // namespace tenon
