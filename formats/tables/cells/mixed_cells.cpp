#include "formats/tables/cells/mixed_cells.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "formats/tables/cells/cells.hpp"
#include "formats/tables/cells/dates.hpp"
#include "formats/tables/cells/labels.hpp"

namespace tenon::io {
namespace {

// The limits are the loosest that refuse the slips in the tests, and take the columns of well-known data sets.
constexpr std::size_t most_categories = 12;  // Of a column that mixes numbers with words.
constexpr std::size_t most_units = 4;        // With more, "12A" is a seat and "12 Main St" an address.
constexpr std::size_t many_words = 20;       // More different ones than slips would make.

// Those that are not taken to be missing unasked, since each is also a fair label.
bool may_mean_missing(std::string_view text) {
  constexpr std::array<std::string_view, 16> words{"unknown", "missing", "nil", "n.a",      "n.d",  "nd",
                                                   "n/d",     "unk",     "tbd", "error",    "none", "no data",
                                                   "<na>",    "\\n",     "n",   "undefined"};
  const bool is_only_punctuation =
      text.find_first_not_of("-.*?_/") == std::string_view::npos || text == "\u2013" || text == "\u2014";
  return is_only_punctuation || text.starts_with('#') || text.starts_with("not ") ||
         std::ranges::count(words, text) > 0;
}

// A number with something around it: $5, (3.5), 12 kg, 45%, 1,23,456.
struct Quantity {
  std::string_view number, unit;
  bool is_money_or_share;
};

// Takes folded text. A bound, such as "<5", is a label unless it stands among numbers.
std::optional<Quantity> quantity_in(std::string_view text, bool is_among_numbers) {
  const auto take_any = [&](std::initializer_list<std::string_view> prefixes) {
    const bool found = std::ranges::any_of(prefixes, [&](std::string_view prefix) { return take(text, prefix); });
    text = trimmed(text);
    return found;
  };
  if (is_among_numbers) take_any({"<=", ">=", "<", ">", "\u2264", "\u2265"});
  take_any({"(", "'", "=", "~", "\u2248", "about ", "approx. ", "approx ", "ca. "});
  take_any({"-", "+", "\u2212", "\u2013"});
  const bool is_money = take_any({"$",   "€",   "£",   "¥",   "₹",   "₩",   "₽",   "r$",  "us$",  "a$",  "c$", "usd",
                                  "eur", "gbp", "chf", "jpy", "cny", "inr", "cad", "aud", "rs. ", "rs ", "kr "});
  take_any({"-", "("});
  std::size_t end = 0;
  const auto starts_group = [&](std::size_t at) {
    return at + 3 <= text.size() && std::ranges::all_of(text.substr(at, 3), is_digit);
  };
  while (end < text.size() && (is_digit(text[end]) || text[end] == '.' || text[end] == ',' ||
                               ((text[end] == ' ' || text[end] == '\'' || text[end] == '_') && starts_group(end + 1))))
    ++end;
  const std::string_view number = text.substr(0, end), unit = trimmed(text.substr(end));
  const bool is_version = !is_number(number) && number.find_first_of(",_") == std::string_view::npos;
  const std::string_view ending = unit.substr(0, unit.find(' '));
  const bool is_ordinal = ending == "st" || ending == "nd" || ending == "rd" || ending == "th";
  const bool is_power = unit.ends_with("m2") || unit.ends_with("m3") || unit.ends_with("s2");
  if (!has_digit(number) || is_version || is_ordinal || has_digit(unit.substr(0, unit.size() - (is_power ? 1 : 0))))
    return std::nullopt;
  return Quantity{number, unit, is_money || unit == "%" || unit == "€" || unit == "$"};
}

struct Tally {
  std::size_t cells = 0, different = 0;

  void add(const CountedCell& cell) {
    cells += cell.count;
    ++different;
  }
};

struct Census {
  explicit Census(std::span<const CountedCell> column) {
    const bool has_numbers = std::ranges::any_of(column, is_number, &CountedCell::text);
    for (const CountedCell& cell : column) {
      all.add(cell);
      if (is_number(cell.text)) {
        numbers.add(cell);
        has_fraction = has_fraction || (has_digit(cell.text) && !is_whole_number(cell.text));
        continue;
      }
      rarest_word = std::min(rarest_word, cell.count);
      const std::string text = folded(cell.text);
      if (looks_like_moment(cell.text)) {
        dates.add(cell);
      } else if (const std::optional<Quantity> quantity = quantity_in(text, has_numbers)) {
        quantities.add(cell);
        units.emplace(quantity->unit);
        has_fraction = has_fraction || quantity->is_money_or_share || !is_whole_number(quantity->number);
      } else if (may_mean_missing(text)) {
        marks.add(cell);
      } else {
        words.add(cell);
        if (has_digit(text)) identifiers.add(cell);
      }
    }
  }

  Tally all, numbers, dates, quantities, marks, words;
  Tally identifiers;  // The words that have digits.
  std::set<std::string> units;
  std::size_t rarest_word = SIZE_MAX;  // The count of the rarest cell that is no number.
  bool has_fraction = false;           // Or anything else that only an amount has.
};

// 2, 4, "more": a few whole numbers, and words that are too common to be slips.
bool are_categories(const Census& c) {
  return c.all.different <= most_categories && c.marks.cells == 0 && c.quantities.different <= 3 &&
         c.rarest_word >= 2 && 50 * c.rarest_word >= c.all.cells;
}

// 113803, "PC 17599": whole numbers, and words that are too varied to be slips.
bool are_identifiers(const Census& c) {
  return (c.identifiers.different >= 2 && 10 * c.identifiers.different >= c.all.cells) ||
         (c.words.different >= 5 && 10 * c.words.cells >= c.all.cells) || c.identifiers.different >= many_words ||
         c.units.size() > most_units;
}

}  // namespace

Mixture mixture_of(std::span<const CountedCell> cells) {
  const Census c(cells);
  if (c.dates.cells > c.words.cells + c.numbers.cells + c.quantities.cells ||
      (c.dates.different > c.words.different + c.numbers.different + c.quantities.different && c.words.different <= 1))
    return Mixture::damaged_dates;
  const std::size_t amounts = c.numbers.cells + c.quantities.cells;
  const std::size_t different_amounts = c.numbers.different + c.quantities.different;
  if (amounts == 0) return Mixture::text;
  // A few titles are numbers, and "4wd" is a word beside "fwd".
  const bool is_mostly_words = c.words.cells >= amounts && c.words.different >= different_amounts;
  if (is_mostly_words && (c.numbers.cells == 0 || (c.words.different >= many_words && c.words.cells > 10 * amounts)))
    return Mixture::text;
  if (is_mostly_words && c.words.different > 1) return Mixture::text_with_numbers;
  if (c.units.size() > many_words && c.numbers.cells == 0) return Mixture::text_with_numbers;
  return !c.has_fraction && (are_categories(c) || are_identifiers(c)) ? Mixture::text_with_numbers
                                                                      : Mixture::damaged_numbers;
}

bool is_dressed_number(std::string_view cell) {
  const std::string text = folded(cell);
  const std::optional<Quantity> quantity = quantity_in(text, true);
  return quantity && quantity->unit.empty();
}

}  // namespace tenon::io
