// Tells a column of text from one of numbers or dates that has a typo, a unit or an unknown mark for missing values.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace tenon::io {

struct CountedCell {
  std::string_view text;
  std::size_t count;
};

enum class Mixture {
  text,
  text_with_numbers,  // Such as 2, 4, "more", or 113803, "PC 17599". The user must hear of it.
  damaged_numbers,
  damaged_dates,
};

// Takes a column's different cells, or a fair sample of them, without the missing ones.
Mixture mixture_of(std::span<const CountedCell> cells);
// Such as "$5", "about 5" or full-width digits, which are unlike the name of a column.
bool is_dressed_number(std::string_view cell);

}  // namespace tenon::io
