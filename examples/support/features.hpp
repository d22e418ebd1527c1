// Picks the label and the features of a table that was read with `encode`, and with NaN for missing values.
#pragma once

#include <tenon/error.hpp>
#include <tenon/io.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <sstream>

struct Column : tenon::TableColumn {
  std::vector<double> cells;
  std::vector<double> levels = {};  // The different values that are not missing, in order.

  bool is_text() const { return kind == Kind::text; }
  std::int64_t missing() const {
    return std::ranges::count_if(cells, [](double cell) { return std::isnan(cell); });
  }
  bool is_whole() const {
    return std::ranges::all_of(levels, [](double level) { return level == std::floor(level); });
  }
  std::string title() const { return name.empty() ? "column " + std::to_string(position + 1) : name; }
  std::string lower_name() const {
    std::string lower = name;
    for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return lower;
  }
  std::string text_of(double level) const {
    if (is_text()) return labels[static_cast<std::size_t>(level)];
    std::ostringstream text;
    text << level;
    return text.str();
  }
};

// Only the rows that have a value in the column `needed`, if one is given.
inline std::vector<Column> columns_of(const tenon::Table& table, const Column* needed = nullptr) {
  const tenon::Elements<double> values = table.values.data<double>();
  const std::size_t width = table.columns.size();
  std::vector<Column> columns;
  for (std::size_t i = 0; i < width; ++i) {
    Column column{table.columns[i], {}};
    for (std::size_t row = 0; row < values.size() / width; ++row)
      if (needed == nullptr || !std::isnan(needed->cells[row])) column.cells.push_back(values[row * width + i]);
    std::ranges::copy_if(column.cells, std::back_inserter(column.levels),
                         [](double cell) { return !std::isnan(cell); });
    std::ranges::sort(column.levels);
    column.levels.erase(std::ranges::unique(column.levels).begin(), column.levels.end());
    columns.push_back(std::move(column));
  }
  return columns;
}

// Why a column is of no use as a feature, or null. In a file that is sorted by class, an identifier gives it away.
inline const char* why_useless(const Column& column) {
  const std::int64_t levels = std::ssize(column.levels), filled = std::ssize(column.cells) - column.missing();
  if (levels == 0) return "it is empty";
  if (levels == 1 && (filled == std::ssize(column.cells) || !column.is_text())) return "it has only one value";
  if (column.is_text() && levels > 5 && 2 * levels > filled) return "it is free text or an identifier";
  if (column.is_text()) return levels > 100 ? "it has over 100 labels" : nullptr;
  if (column.kind != Column::Kind::number || !column.is_whole() || 10 * levels < 9 * filled) return nullptr;
  const std::string name = column.lower_name();
  const bool is_named_so = name == "id" || name == "index" || name == "rownames" || name.ends_with("_id") ||
                           name.ends_with(" id") || name.starts_with("id ") || column.name.ends_with("Id") ||
                           column.name.ends_with("ID");
  const bool counts_rows = levels == filled && std::ranges::is_sorted(column.cells) &&
                           column.levels.back() - column.levels[0] + 1 == static_cast<double>(levels);
  const bool is_serial_number = name.empty() && column.levels[0] >= 1000 && column.levels.back() >= 1e6;
  return is_named_so || (column.position == 0 && (counts_rows || is_serial_number)) ? "it is an identifier" : nullptr;
}

inline bool could_be_label(const Column& column) {
  return column.levels.size() >= 2 && 4 * column.levels.size() <= column.cells.size();
}

// By its name, or else by its place and its values. Files with no header often have the label first.
inline const Column* likely_label(const std::vector<Column>& columns) {
  constexpr std::array<std::string_view, 10> usual_names{"class",    "y",       "species", "churn",  "diagnosis",
                                                         "survived", "outcome", "labels",  "target", "label"};
  std::vector<const Column*> useful;
  for (const Column& column : columns)
    if (why_useless(column) == nullptr) useful.push_back(&column);
  const auto score = [&](const Column* column) {
    if (!could_be_label(*column) || (column->kind != Column::Kind::number && !column->is_text())) return -100;
    const bool has_header = !column->name.empty(), is_binary = column->levels.size() == 2;
    const auto is_twin = [&](const Column* other) { return other != column && other->labels == column->labels; };
    const auto* name = std::ranges::find(usual_names, column->lower_name());
    const bool is_coordinate = column->lower_name() == "y" && std::ranges::count(columns, "x", &Column::lower_name) > 0;
    int points = name == usual_names.end() || is_coordinate ? 0 : 20 + 2 * static_cast<int>(name - usual_names.begin());
    if (column == useful.back()) points += (has_header ? 12 : 4) + (is_binary ? 2 : 0);
    if (column == useful.front()) points += 3;
    if (is_binary) points += column->is_text() || has_header || column == useful.back() ? 2 : 0;
    if (column->is_text()) points += std::ranges::any_of(useful, is_twin) ? -2 : 2;  // Such as many of yes and no.
    if (column->missing() > 0) points -= 3;
    if (!column->is_whole()) points -= 16;
    if (!column->is_text() && column->levels.size() > 30) points -= 12;
    return points;
  };
  const Column* best = nullptr;
  for (const Column* column : useful)
    if (could_be_label(*column) && (best == nullptr || score(column) >= score(best))) best = column;
  return best;
}

// A matrix of features, as a list of its columns. A missing number is still NaN.
struct Features {
  std::vector<std::string> names = {};
  std::vector<double> values = {};

  // Says what it does with any column that is not plain numbers.
  void add(const Column& column) {
    const std::string title = column.title();
    const auto missing = static_cast<long>(column.missing());
    if (!column.is_text()) {
      if (std::isinf(column.levels.front()) || std::isinf(column.levels.back()))
        throw tenon::Error(
            title + " holds an infinity; give it as --missing-marks, or leave the column out with --drop-columns");
      if (column.kind != Column::Kind::number) std::printf("encoded %s as seconds\n", title.c_str());
      if (missing > 0) std::printf("filled %ld missing values of %s\n", missing, title.c_str());
      names.push_back(title);
      values.insert(values.end(), column.cells.begin(), column.cells.end());
      return;
    }
    std::printf("encoded %s one-hot: %zu labels%s\n", title.c_str(), column.levels.size(),
                missing > 0 ? ", and one for missing" : "");
    for (const double level : column.levels) {
      names.push_back(title + " = " + column.text_of(level));
      for (const double cell : column.cells) values.push_back(cell == level ? 1 : 0);
    }
    if (missing == 0) return;
    names.push_back(title + " is missing");
    for (const double cell : column.cells) values.push_back(std::isnan(cell) ? 1 : 0);
  }
};
