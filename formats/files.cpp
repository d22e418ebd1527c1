// Chooses the format for a file.
#include <tenon/io.hpp>

#include <cstdio>

#include "core/lazy_copy.hpp"
#include "formats/errors.hpp"
#include "formats/extensions.hpp"
#include "formats/formats.hpp"

namespace tenon {
namespace {

using namespace io;

// By its name, or failing that by its first bytes.
Format format_of(const std::filesystem::path& path, Reader& reader) {
  if (const Format named = format_named(path); named != Format::unknown) return named;
  if (is_npy(reader)) return Format::npy;
  if (is_npz(reader)) return Format::npz;
  // Both may start with two zeros, but only IDX has a type code next.
  if (is_idx(reader) && !(is_safetensors(reader) && reader.peek(3)[2] < 8)) return Format::idx;
  // Text may have a brace in the same place, but not the zero byte of a header's length.
  return is_safetensors(reader) && reader.peek(8).back() == '\0' ? Format::safetensors : Format::unknown;
}

// Text has no zero bytes, unless it starts with the byte-order mark of a wide encoding.
bool may_be_text(Reader& reader) {
  const std::string_view start = reader.peek(1024);
  return start.find('\0') == std::string_view::npos || start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
}

Table table_in(const std::filesystem::path& path, Reader& reader, const TableOptions& options = {}) {
  std::vector<std::string> notes;
  Table table = read_table(reader, options, format_named(path) == Format::tsv, notes);
  for (const std::string& note : notes) std::fputs(fmt::format("tenon: {}: {}\n", path.string(), note).c_str(), stderr);
  return table;
}

NpzContents read_named(const std::filesystem::path& path) {
  NpzContents contents;
  read_file(path, [&](Reader& reader) {
    switch (format_of(path, reader)) {
      case Format::npz: contents = read_npz(reader); return;
      case Format::safetensors: contents = {read_archive(reader).tensors}; return;
      case Format::unknown: fail("it is not a .npz or safetensors file");
      default: fail("it holds one tensor with no name; read it with load");
    }
  });
  // So that a store which loads them can take their memory.
  for (auto& [name, tensor] : contents.tensors) tensor = lazy_copy(as_dense(tensor));
  return contents;
}

}  // namespace

Tensor load(const std::filesystem::path& path) {
  Tensor tensor;
  read_file(path, [&](Reader& reader) {
    switch (format_of(path, reader)) {
      case Format::npy: tensor = read_npy(reader); return reader.expect_end();
      case Format::idx: tensor = read_idx(reader); return;
      case Format::unknown:
        if (!may_be_text(reader)) fail("it is not a .npy or IDX file, nor a table");
        [[fallthrough]];
      case Format::csv:
      case Format::tsv: tensor = table_in(path, reader).values; return;
      default: fail("it holds named tensors; read it with load_named");
    }
  });
  return tensor;
}

Table load_table(const std::filesystem::path& path, const TableOptions& options) {
  Table table;
  read_file(path, [&](Reader& reader) { table = table_in(path, reader, options); });
  return table;
}

NamedTensors load_named(const std::filesystem::path& path) {
  NpzContents contents = read_named(path);
  for (const UnreadableMember& member : contents.unreadable)
    if (member.is_damaged || contents.tensors.empty())
      fail("{}: {}: {}{}", path.string(), excerpt(member.file_name), member.cause,
           contents.tensors.empty() ? "" : "; load_readable reads the other members");
  // The result has no room for what is left out, and that must not pass unseen.
  for (const UnreadableMember& member : contents.unreadable)
    std::fputs(fmt::format("tenon: {}: left out {}: {}\n", path.string(), excerpt(member.key), member.cause).c_str(),
               stderr);
  return std::move(contents.tensors);
}

ReadableTensors load_readable(const std::filesystem::path& path) {
  NpzContents contents = read_named(path);
  ReadableTensors readable{std::move(contents.tensors)};
  for (const UnreadableMember& member : contents.unreadable) readable.unreadable[member.key] = member.cause;
  return readable;
}

const Tensor& ReadableTensors::at(const std::string& name) const {
  if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
  if (const auto found = unreadable.find(name); found != unreadable.end())
    fail("{} could not be read: {}", excerpt(name), found->second);
  fail("the file has no member called {}", excerpt(name));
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
