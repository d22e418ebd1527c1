// The first rows give a guess at what each column holds, and one pass over the text fills the tensor. If a later row
// proves a guess wrong, the pass goes on to gather what else is wrong, and is then made again. So nothing but the
// result is held, and the result does not depend on where in the file a surprise comes.
#include "formats/tables/values.hpp"

#include <algorithm>
#include <cmath>

#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/tables/cells/dates.hpp"
#include "formats/tables/cells/decimal_mark.hpp"
#include "formats/tables/cells/text_column.hpp"
#include "formats/tables/layout/guesses.hpp"
#include "formats/tables/splitting/splitter.hpp"

namespace tenon::io {
namespace {

using Kind = TableColumn::Kind;

struct ColumnReader {
  std::size_t position;
  Kind kind;
  const TableColumn* like;
  Labels labels = {};
  std::optional<bool> has_zone = {};
  std::size_t missing = 0, misfits = 0;  // A misfit is a cell that is neither of the kind nor missing.
  std::optional<Place> first_misfit = {};
};

// A row that outlives its block of text.
struct HeldRow {
  std::size_t line;
  std::vector<std::string> cells;
  std::size_t gaps_above;

  Row view() const { return {.line = line, .cells = {cells.begin(), cells.end()}}; }
};

// Of the values that are neither 0 nor missing.
struct Sum {
  double value = 0, largest = 0;
  std::size_t terms = 0;
};

// `fills` of the values are `fill`, which stands for a missing one.
Sum sum_of(Strided values, std::optional<double> fill, std::size_t fills) {
  Sum sum;
  for (std::size_t row = 0; row < values.size; ++row) {
    const double value = values[row];
    if (fills > 0 && value == fill)
      --fills;
    else if (value != 0 && !std::isnan(value))
      sum = {sum.value + value, std::max(sum.largest, std::abs(value)), sum.terms + 1};
  }
  return sum;
}

class Pass {
 public:
  Pass(const Text& text, Layout& layout, Guesses& guesses)
      : text_(text),
        layout_(layout),
        options_(layout.options()),
        guesses_(guesses),
        decimal_(guesses.decimal, layout.delimiter()),
        // Every cell but the last takes a byte, so blank lines cannot make this much too large.
        most_rows_(std::min(text.most_lines(), text.size() / std::max<std::size_t>(layout.width(), 1) + 1)),
        values_(allocate_tensor({static_cast<std::int64_t>(most_rows_), std::ssize(layout.columns())}, f64)),
        first_(values_.data<double>().data()) {
    const std::vector<const TableColumn*> twins = twins_in_like(layout);
    for (const std::size_t position : layout.columns()) {
      const TableColumn* like = twins[columns_.size()];
      columns_.push_back({position, guesses.kind_of(layout, position, like), like});
      (columns_.back().kind == Kind::text ? text_columns_ : other_columns_).push_back(columns_.size() - 1);
    }
  }

  // Nothing if it has corrected a guess.
  std::optional<Table> read(std::vector<std::string>& notes) {
    const std::optional<HeldRow> last = add_rows();
    const bool has_totals = last && holds_totals(last->view());
    if (last && !has_totals && !decimal_.has_misread()) keep(*last);
    if (decimal_.has_misread()) guesses_.decimal = decimal_.mark();
    if (decimal_.has_misread() || layout_.is_out_of_date()) {
      layout_.choose_columns();
      return std::nullopt;
    }
    if (finds_more_text()) return std::nullopt;
    decimal_.require_no_doubt(layout_);
    if (first_blank_line_ > 0)
      notes.push_back(fmt::format("line {}: read blank lines such as this as missing values", first_blank_line_));
    if (has_totals) notes.push_back(fmt::format("line {}: left out this row of totals", last->line));
    if (first_kept_total_line_ > 0)
      notes.push_back(fmt::format("line {}: read this row as data; remove it, and any like it, if it holds totals",
                                  first_kept_total_line_));

    Table table{{}, values_.slice(0, 0, static_cast<std::int64_t>(rows_)), layout_.has_row_index()};
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      table.columns.push_back(finish(i, notes));
      if (!layout_.names().empty()) table.names.push_back(table.columns.back().name);
    }
    return table;
  }

 private:
  Strided column_at(std::size_t i) const { return {first_ + i, rows_, columns_.size()}; }

  // Returns the last row instead of adding it, if it may hold totals.
  std::optional<HeldRow> add_rows() {
    RowStream stream(text_, layout_.delimiter());
    const bool has_one_cell = layout_.first_rows()[0].cells.size() == 1;
    std::optional<HeldRow> held;
    std::size_t gaps = 0;
    for (Row row; !decimal_.has_misread() && stream.next(row);) {
      if (is_empty(row, has_one_cell)) {
        gaps += layout_.is_gap(row) ? 1U : 0U;
      } else if (layout_.accepts(row)) {
        if (held) keep(*held);
        held.reset();
        if (may_hold_totals(row))
          held = HeldRow{row.line, {row.cells.begin(), row.cells.end()}, gaps};
        else
          add(row, gaps);
        gaps = 0;
      }
    }
    return held;
  }

  void keep(const HeldRow& row) {
    if (first_kept_total_line_ == 0 && has_number(row.view())) first_kept_total_line_ = row.line;
    add(row.view(), row.gaps_above);
  }

  void add(const Row& row, std::size_t gaps_above) {
    layout_.check(row);
    if (gaps_above > 0) {
      if (layout_.width() == 1 && first_blank_line_ == 0) first_blank_line_ = row.line - 1;
      const Row gap{.line = row.line - 1, .cells = std::vector<std::string_view>(layout_.width())};
      for (; gaps_above > 0; --gaps_above) add(gap, 0);
    }
    if (rows_ == most_rows_) fail("it changed while it was read");
    double* next = first_ + rows_++ * columns_.size();
    // Labels are looked up last, so that numbers are read while their hash tables come from memory.
    for (const std::size_t i : text_columns_) columns_[i].labels.expect(row.cells[columns_[i].position]);
    for (const std::size_t i : other_columns_) next[i] = value_at(row, columns_[i]);
    for (const std::size_t i : text_columns_) next[i] = columns_[i].labels.id_of(row.cells[columns_[i].position]);
  }

  double value_at(const Row& row, ColumnReader& column) {
    const std::string_view cell = row.cells[column.position];
    const bool is_marked = !options_.missing_marks.empty() && std::ranges::count(options_.missing_marks, cell) > 0;
    if (!is_marked && !cell.empty()) {
      if (double number = 0; column.kind == Kind::number && decimal_.read(row, column.position, number)) return number;
      if (column.kind != Kind::number)
        if (const std::optional<double> seconds = seconds_at(row, column)) return *seconds;
    }
    if (!is_marked && !(column.kind == Kind::number ? is_missing(cell) : is_missing_moment(cell)))
      return misfit(row, column);
    if (!options_.missing) layout_.refuse_as_number({row.line, column.position, std::string(cell)}, guesses_.encodes);
    ++column.missing;
    return *options_.missing;
  }

  std::optional<double> seconds_at(const Row& row, ColumnReader& column) const {
    const std::string_view cell = row.cells[column.position];
    const std::optional<Moment> moment = moment_in(cell, options_.day_first);
    if (!moment || moment->has_date != (column.kind == Kind::date)) return std::nullopt;
    if (column.has_zone.value_or(moment->has_zone) != moment->has_zone)
      layout_.refuse({row.line, column.position, std::string(cell)}, zone_fault(moment->has_zone));
    column.has_zone = moment->has_zone;
    return moment->seconds;
  }

  double misfit(const Row& row, ColumnReader& column) const {
    ++column.misfits;
    if (column.first_misfit) return 0;
    column.first_misfit = Place{row.line, column.position, std::string(row.cells[column.position])};
    if (!guesses_.encodes || column.like != nullptr) refuse(column, *column.first_misfit);
    return 0;
  }

  [[noreturn]] void refuse(const ColumnReader& column, const Place& place) const {
    if (column.kind != Kind::number) layout_.refuse(place, date_fault());
    if (is_number(place.cell))
      layout_.refuse(place, fmt::format("is not a number where the decimal mark is \"{}\"", decimal_.mark()));
    layout_.refuse_as_number(place, guesses_.encodes);
  }

  // A column with misfits is read again as text, to be judged whole, unless it is plainly measurements or dates.
  bool finds_more_text() {
    bool found = false;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const ColumnReader& column = columns_[i];
      if (!column.first_misfit) continue;
      bool is_plain = column.kind != Kind::number || is_number(column.first_misfit->cell);
      const Strided values = column_at(i);
      for (std::size_t row = 0; row < rows_ && !is_plain; ++row)
        is_plain = values[row] > std::floor(values[row]) && values[row] != options_.missing;
      if (is_plain && 2 * column.misfits <= rows_ - column.missing) refuse(column, *column.first_misfit);
      guesses_.found_text.insert(column.position);
      guesses_.decimal = options_.decimal;
      found = true;
    }
    return found;
  }

  // "Total" is also a firm and a category, and a flag or a small count often equals the sum above it by chance. So most
  // of the row's numbers must be sums, but for rounding, or else one sum must lie far beyond the values that make it.
  bool holds_totals(const Row& row) const {
    if (first_kept_total_line_ > 0) return false;
    int sums = 0, others = 0;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::size_t position = columns_[i].position;
      if (columns_[i].kind != Kind::number || position >= row.cells.size()) continue;
      const double total = number_in(row.cells[position], decimal_.mark()).value_or(0);
      if (total == 0 || !std::isfinite(total)) continue;
      const Sum sum = sum_of(column_at(i), options_.missing, columns_[i].missing);
      if (std::abs(total - sum.value) <= 2e-3 * std::abs(total)) {
        if (sum.terms > 1 && std::abs(total) > 2 * sum.largest) return true;
        sums += sum.terms > 1 ? 1 : 0;
      } else {
        ++others;
      }
    }
    return sums > others;
  }

  TableColumn finish(std::size_t i, std::vector<std::string>& notes) {
    ColumnReader& reader = columns_[i];
    TableColumn column{layout_.names().empty() ? "" : layout_.names()[reader.position],
                       static_cast<int>(reader.position), reader.kind};
    try {
      if (reader.kind == Kind::text)
        encode_text(layout_, std::move(reader.labels), column_at(i), reader.like, column, notes);
    } catch (const BadLabel& bad) {
      const Place place{line_of(reader.position, bad.cell), reader.position, bad.cell};
      if (bad.fault.empty()) layout_.refuse_as_number(place, true);
      layout_.refuse(place, bad.fault);
    }
    if (reader.like != nullptr && reader.like->kind != column.kind)
      fail("{}: it holds another kind of value than in the option `like`", layout_.name_of(reader.position));
    return column;
  }

  std::size_t line_of(std::size_t position, std::string_view cell) const {
    RowStream stream(text_, layout_.delimiter());
    Row row;
    const bool has_one_cell = layout_.first_rows()[0].cells.size() == 1;
    while (stream.next(row))
      if ((is_empty(row, has_one_cell) ? layout_.is_gap(row) : layout_.accepts(row)) && position < row.cells.size() &&
          row.cells[position] == cell)
        break;
    return row.line;
  }

  const Text& text_;
  Layout& layout_;
  const TableOptions& options_;
  Guesses& guesses_;
  DecimalMark decimal_;
  std::size_t most_rows_, rows_ = 0;
  Tensor values_;
  double* first_;
  std::vector<ColumnReader> columns_;
  std::vector<std::size_t> text_columns_, other_columns_;  // Places in `columns_`.
  std::size_t first_blank_line_ = 0;                       // That was read as a missing value.
  std::size_t first_kept_total_line_ = 0;  // That starts with a word such as "Total", and was read as data.
};

}  // namespace

Table read_values(const Text& text, Layout& layout, std::vector<std::string>& notes) {
  Guesses guesses(layout.options());
  for (;;)
    if (std::optional<Table> table = Pass(text, layout, guesses).read(notes)) return std::move(*table);
}

}  // namespace tenon::io
