#include "formats/tables/cells/decimal_mark.hpp"

#include <algorithm>

namespace tenon::io {
namespace {

// Such as 12.345. A file may have no other numbers, so this is told without reading it both ways.
bool has_point_before_three_digits(std::string_view cell) {
  take(cell, "-");
  return cell.size() >= 5 && cell.size() <= 7 && cell[0] != '0' && cell[cell.size() - 4] == '.' &&
         std::ranges::count_if(cell, is_digit) + 1 == std::ssize(cell);
}

}  // namespace

void DecimalMark::learn_from(const Row& row, std::size_t column) {
  const std::string_view cell = row.cells[column];
  if (!has_point_before_three_digits(cell)) {
    const bool takes_point = number_in(cell, '.').has_value(), takes_comma = number_in(cell, ',').has_value();
    if (!takes_point && !takes_comma) return;
    // Nobody groups thousands before an exponent.
    is_known_ = takes_point != takes_comma || cell.find_first_of("eE") != std::string_view::npos;
    if (is_known_) {
      mark_ = takes_point == takes_comma ? cell[cell.find_first_of(".,")] : takes_point ? '.' : ',';
      return;
    }
  }
  has_guessed_ = true;
  // Semicolons are the sign of a country where 1.234 may be over a thousand.
  if (!doubtful_ && (delimiter_ == ';' || cell.find(',') != std::string_view::npos))
    doubtful_ = Place{row.line, column, std::string(cell)};
}

void DecimalMark::require_no_doubt(const Layout& layout) const {
  if (!is_known_ && doubtful_)
    layout.refuse(*doubtful_, "may have a decimal mark or a mark for thousands; give the option `decimal`");
}

}  // namespace tenon::io
