// The options of `load_table` as flags. Columns count from 1 here, as they do in errors.
#pragma once

#include <tenon/error.hpp>
#include <tenon/io.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "options.hpp"

inline std::vector<std::string> items_of(const std::string& list) {
  std::vector<std::string> items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

// A year is more likely a name than a position.
inline tenon::NameOrPosition column_called(const std::string& item) {
  if (item.empty() || item.size() > 6 || item[0] == '0' || item.find_first_not_of("0123456789") != std::string::npos)
    return item;
  const int number = std::stoi(item);
  if (number >= 1800 && number <= 2200) return item;
  return number - 1;
}

inline char character_called(const std::string& name) {
  const std::map<std::string, char> characters{{"tab", '\t'},  {"\\t", '\t'},      {"space", ' '},
                                               {"comma", ','}, {"semicolon", ';'}, {"point", '.'}};
  if (name.size() == 1) return name[0];
  if (characters.contains(name)) return characters.at(name);
  throw tenon::Error('"' + name + "\" is not one character, nor tab, space, comma, semicolon or point");
}

struct TableFlags {
  std::string delimiter, decimal, columns, drop_columns, text_columns, missing_marks;
  bool header = false, no_header = false, day_first = false, month_first = false;

  std::vector<Option> options() {
    return {{"--delimiter", &delimiter, "One character, or tab, space, comma or semicolon"},
            {"--decimal", &decimal, "The decimal mark, if the file leaves it in doubt"},
            {"--header", &header, "The first line has names, whatever it looks like"},
            {"--no-header", &no_header, "The first line is data", "--header"},
            {"--columns", &columns, "Only these: names, or numbers from 1, with commas between"},
            {"--drop-columns", &drop_columns, "Columns to leave out"},
            {"--text-columns", &text_columns, "Columns of categories, to be taken just as they are spelled"},
            {"--missing-marks", &missing_marks, "What stands for a missing value, besides NA, ? and the like"},
            {"--day-first", &day_first, "01/02/2024 is in February"},
            {"--month-first", &month_first, "01/02/2024 is in January", "--day-first"}};
  }

  // Missing values are NaN, and a row index is left out.
  tenon::Table load(const std::filesystem::path& path) const {
    tenon::TableOptions chosen{
        .missing = NAN, .drop_row_index = true, .encode = true, .missing_marks = items_of(missing_marks)};
    if (!delimiter.empty()) chosen.delimiter = character_called(delimiter);
    if (!decimal.empty()) chosen.decimal = character_called(decimal);
    if (header || no_header) chosen.header = header;
    if (day_first || month_first) chosen.day_first = day_first;
    for (const std::string& item : items_of(columns)) {
      const tenon::NameOrPosition column = column_called(item);
      if (const int* position = std::get_if<int>(&column))
        chosen.positions.push_back(*position);
      else
        chosen.columns.push_back(item);
    }
    std::ranges::transform(items_of(drop_columns), std::back_inserter(chosen.drop_columns), column_called);
    std::ranges::transform(items_of(text_columns), std::back_inserter(chosen.text_columns), column_called);
    try {
      return load_table(path, chosen);
    } catch (const tenon::FileError& error) {
      throw tenon::FileError(with_flags(error.what()));
    }
  }

  // The library's advice, with `drop_columns` as --drop-columns.
  static std::string with_flags(std::string message) {
    for (const std::string name :
         {"delimiter", "decimal", "header", "columns", "drop_columns", "text_columns", "missing_marks", "day_first"}) {
      std::string flag = "--" + name +
                         (name == "header"      ? " or --no-header"
                          : name == "day_first" ? " or --month-first"
                                                : "");
      std::ranges::replace(flag, '_', '-');
      const std::string quoted = '`' + name + '`';
      for (std::size_t at = message.find(quoted); at != std::string::npos; at = message.find(quoted, at))
        message.replace(at, quoted.size(), flag);
    }
    return message;
  }
};
