// Tensors to and from files. The format follows the extension, and any file may be gzipped.
#pragma once

#include <tenon/var.hpp>

#include <filesystem>
#include <tuple>
#include <variant>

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

/// What the numbers in one column of a `Table` stand for.
struct TableColumn {
  enum class Kind {
    number,
    text,  ///< Codes: places in `labels`.
    date,  ///< Seconds since 1970-01-01 00:00 UTC. A date or time with no zone is taken to be in UTC.
    time,  ///< Seconds since midnight.
  };
  std::string name;  ///< Empty if there is no header.
  int position = 0;  ///< In the file, from 0.
  Kind kind = Kind::number;
  std::vector<std::string> labels = {};  ///< Sorted, but those that the option `like` gives come first.
};
/// A column's name, or its position in the file: 0 is the first, and -1 the last.
using NameOrPosition = std::variant<std::string, int>;

/// What is left out is worked out from the file, or refused if the file could mean two things.
struct TableOptions {
  ByName _ = {};
  std::optional<char> delimiter = {};
  std::optional<char> decimal = {};  ///< '.' or ','.
  std::optional<bool> header = {};   ///< True for names that look like numbers. Either way, no title is looked for.
  std::vector<std::string> columns = {};  ///< Only these, in this order. The others may hold anything.
  std::optional<double> missing = {};     ///< For empty cells and NA, which are otherwise refused.
  bool drop_row_index = false;  ///< Leaves out the unnamed row index that pandas and R write, if there is one.
  bool encode = false;          ///< Reads columns of text as codes and dates as seconds. They are otherwise refused.
  std::vector<int> positions = {};  ///< In place of `columns`: 0 is the file's first column, and -1 its last.
  std::vector<NameOrPosition> drop_columns = {};  ///< Leaves these out. They may hold anything.
  std::vector<NameOrPosition> text_columns = {};  ///< Reads these as text, just as they are spelled, even if numbers.
  std::vector<std::string> missing_marks = {};    ///< More cells that stand for a missing value: "unknown", "-999".
  std::optional<bool> day_first = {};             ///< Whether 01/02/2024 is in February.
  /// The `columns` of another table, such as the training set, whose codes this one is to share. It implies `encode`.
  /// Columns are matched by name, or in order if either has no header. New labels get the next codes.
  std::vector<TableColumn> like = {};
};
/// What `load_table` gives.
struct Table {
  std::vector<std::string> names;  ///< Empty if there is no header.
  Tensor values;                   ///< f64[rows, columns]
  /// Whether the file has an unnamed row index. It comes first in `values`, unless an option has left it out.
  bool has_row_index = false;
  std::vector<TableColumn> columns = {};  ///< One for each column of `values`.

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
/// Reads CSV, TSV or columns between spaces, whatever its extension. A FileError gives the line and the column. A row
/// of totals that it leaves out, and any choice about text that could surprise, is named on standard error.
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
