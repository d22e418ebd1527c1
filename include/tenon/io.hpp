// Tensors to and from files. The format follows the extension, and any file may be gzipped.
#pragma once

#include <tenon/var.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon {

/// Reads .npy, IDX, CSV or TSV into a row-major tensor. Types that Tenon lacks widen: f16 to f32, i8 and i16 to i32.
Tensor load(const std::filesystem::path&);
/// Reads .safetensors or .npz.
NamedTensors load_named(const std::filesystem::path&);

/// What is left out is worked out from the file, or refused if the file could mean two things.
struct TableOptions {
  ByName _ = {};
  std::optional<char> delimiter = {};
  std::optional<char> decimal = {};  ///< '.' or ','.
  std::optional<bool> header = {};   ///< True for names that look like numbers. Either way, no title is looked for.
  std::vector<std::string> columns = {};  ///< Only these, in this order. The others may hold anything.
  std::optional<double> missing = {};     ///< For empty cells and NA, which are otherwise refused.
};
/// What `load_table` gives.
struct Table {
  std::vector<std::string> names;  ///< Empty if there is no header.
  Tensor values;                   ///< f64[rows, columns]
};
/// Reads CSV or TSV, whatever its extension. A FileError gives the line and the column.
Table load_table(const std::filesystem::path&, const TableOptions& = {});

/// Writes .npy, .idx, .csv or .tsv. Saving is atomic: an error, a kill or a full disk leaves the old file whole.
void save(const std::filesystem::path&, const Tensor&);
/// Writes .safetensors or .npz, as atomically.
void save(const std::filesystem::path&, const NamedTensors&);

}  // namespace tenon
#pragma GCC visibility pop
