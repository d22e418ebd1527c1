// Each format's reader and writer. A reader takes its file to the end, unless it says otherwise.
#pragma once

#include <tenon/io.hpp>

#include "formats/reader.hpp"
#include "formats/tensors/elements.hpp"
#include "formats/tensors/safetensors.hpp"
#include "formats/writer.hpp"

namespace tenon::io {

bool is_idx(Reader& reader);
Tensor read_idx(Reader& reader);
void write_idx(Sink out, const Tensor& tensor);

struct NpyLayout {
  ElementType type;
  std::endian order;
  bool is_fortran_order;
  Extents shape;
};
bool is_npy(Reader& reader);
// Stops before the first element.
NpyLayout read_npy_header(Reader& reader);
// Stops after the last element.
Tensor read_npy(Reader& reader);
// All that comes before the elements, which must be little-endian and in row-major order.
std::string npy_header(const Tensor& tensor);
void write_npy(Sink out, const Tensor& tensor);

// Adds to `notes` what the user should hear of, though it is no error.
Table read_table(Reader& reader, const TableOptions& options, bool is_named_tsv, std::vector<std::string>& notes);
void write_table(Sink out, const Tensor& tensor, char delimiter);

struct UnreadableMember {
  std::string key, file_name, cause;
  bool is_damaged;  // If not, it is whole, but no tensor.
};
struct NpzContents {
  NamedTensors tensors;
  std::vector<UnreadableMember> unreadable = {};
};
bool is_npz(Reader& reader);
NpzContents read_npz(Reader& reader);
void write_npz(Sink out, const NamedTensors& tensors);

struct SafetensorsEntry {
  std::string name;
  ElementType type;
  Extents shape;
  std::int64_t begin, end;  // In bytes from the end of the header.
};
struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;  // In the file's order.
  std::map<std::string, std::string> metadata;
};
bool is_safetensors(Reader& reader);
// Stops before the first element.
SafetensorsHeader read_safetensors_header(Reader& reader, bool must_fit_memory = true);
Archive read_archive(Reader& reader);

}  // namespace tenon::io
