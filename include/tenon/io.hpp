// Tensors to and from files. The format follows the extension, and any file may be gzipped.
#pragma once

#include <tenon/var.hpp>

#include <filesystem>
#include <tuple>

#pragma GCC visibility push(default)
namespace tenon {

/// Reads .npy, IDX or a table into a row-major tensor. Types that Tenon lacks widen: f16 to f32, i8 and i16 to i32.
Tensor load(const std::filesystem::path&);
/// Reads .safetensors or .npz. A member of a .npz that is no tensor, such as an array of strings, is left out and named
/// on standard error. A damaged member is a FileError, and so is a file in which no member can be read.
NamedTensors load_named(const std::filesystem::path&);

/// What `load_readable` gives.
struct ReadableTensors {
  NamedTensors tensors;
  std::map<std::string, std::string> unreadable = {};  ///< The other members by name, each with the cause.

  /// The tensor of this name, or a FileError that says why there is none.
  const Tensor& at(const std::string& name) const;
};
/// Like `load_named`, but prints nothing: it lists the members of a .npz that it leaves out, damaged ones included.
ReadableTensors load_readable(const std::filesystem::path&);

/// What is left out is worked out from the file, or refused if the file could mean two things.
struct TableOptions {
  ByName _ = {};
  std::optional<char> delimiter = {};
  std::optional<char> decimal = {};  ///< '.' or ','.
  std::optional<bool> header = {};   ///< True for names that look like numbers. Either way, no title is looked for.
  std::vector<std::string> columns = {};  ///< Only these, in this order. The others may hold anything.
  std::optional<double> missing = {};     ///< For empty cells and NA, which are otherwise refused.
  bool drop_row_index = false;  ///< Leaves out the unnamed row index that pandas and R write, if there is one.
};
/// What `load_table` gives.
struct Table {
  std::vector<std::string> names;  ///< Empty if there is no header.
  Tensor values;                   ///< f64[rows, columns]
  /// Whether the file has an unnamed row index. It comes first in `values`, unless an option has left it out.
  bool has_row_index = false;

  /// Lets `auto [names, values] = load_table(path)` bind just those two.
  template <std::size_t I>
  auto& get() & {
    return std::get<I>(std::tie(names, values));
  }
  template <std::size_t I>
  const auto& get() const& {
    return std::get<I>(std::tie(names, values));
  }
  template <std::size_t I>
  auto&& get() && {
    return std::move(get<I>());
  }
};
/// Reads CSV, TSV or columns between spaces, whatever its extension. A FileError gives the line and the column.
Table load_table(const std::filesystem::path&, const TableOptions& = {});

/// Writes .npy, .idx, .csv or .tsv. Saving is atomic: an error, a kill or a full disk leaves the old file whole.
void save(const std::filesystem::path&, const Tensor&);
/// Writes .safetensors or .npz, as atomically.
void save(const std::filesystem::path&, const NamedTensors&);

}  // namespace tenon
#pragma GCC visibility pop

template <>
struct std::tuple_size<tenon::Table> : std::integral_constant<std::size_t, 2> {};
template <std::size_t I>
struct std::tuple_element<I, tenon::Table>
    : std::tuple_element<I, std::tuple<std::vector<std::string>, tenon::Tensor>> {};
