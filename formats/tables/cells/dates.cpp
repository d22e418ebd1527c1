#include "formats/tables/cells/dates.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <tuple>

#include "formats/tables/cells/cells.hpp"

namespace tenon::io {
namespace {

// Each function takes its part from the front of the text.

struct Field {
  int value = 0;
  int digits = 0;  // None for the name of a month.
};

inline Field take_digits(std::string_view& text, int most = 4) {
  Field field;
  for (; field.digits < most && !text.empty() && is_digit(text[0]); ++field.digits, text.remove_prefix(1))
    field.value = 10 * field.value + (text[0] - '0');
  return field;
}

// Returns it, or 0.
inline char take_one_of(std::string_view& text, std::string_view characters) {
  for (const char c : characters)
    if (!text.empty() && text[0] == c) {
      text.remove_prefix(1);
      return c;
    }
  return 0;
}

// Digits, or a month in English. Both members are 0 if it is neither.
Field take_field(std::string_view& text) {
  if (text.empty() || is_digit(text[0])) return take_digits(text);
  constexpr std::array<std::string_view, 12> months{"january",   "february", "march",    "april",
                                                    "may",       "june",     "july",     "august",
                                                    "september", "october",  "november", "december"};
  const std::string_view word(text.begin(), std::ranges::find_if(text, [](char c) { return c < 'A'; }));
  const auto* month = std::ranges::find_if(
      months, [&](std::string_view name) { return word.size() >= 3 && is_word(word, name.substr(0, word.size())); });
  if (month == months.end()) return {};
  text.remove_prefix(word.size());
  return {.value = static_cast<int>(month - months.begin()) + 1};
}

struct WrittenDate {
  Field first, second, third;
  char separator;
};

std::optional<WrittenDate> take_written_date(std::string_view& text) {
  const auto is_there = [](Field field) { return field.digits > 0 || field.value > 0; };
  const Field first = take_field(text);
  const char separator = take_one_of(text, "-/. ");
  if (!is_there(first) || separator == 0) return std::nullopt;
  const Field second = take_field(text);
  const bool names_month = first.digits == 0 || second.digits == 0;
  if (names_month) take_one_of(text, ",");
  if (!is_there(second) || second.digits > 2 || take_one_of(text, "-/. ") != separator) return std::nullopt;
  const Field third = take_digits(text);
  if (third.digits == 0 || (separator == ' ' && !names_month)) return std::nullopt;
  return WrittenDate{first, second, third, separator};
}

std::optional<double> seconds_at(const WrittenDate& date, std::optional<bool> day_first) {
  Field year = date.first, month = date.second, day = date.third;
  if (date.first.digits != 4) {
    if (date.first.digits == 0 || date.second.digits == 0) day_first = date.second.digits == 0;
    if (date.separator == '.' && !day_first) day_first = true;
    if (!day_first) return std::nullopt;
    std::swap(year, day);
    if (!*day_first) std::swap(month, day);
  }
  if (year.digits != 4 || month.digits > 2 || day.digits < 1 || day.digits > 2) return std::nullopt;
  const std::chrono::year_month_day when = std::chrono::year(year.value) / month.value / day.value;
  if (!when.ok()) return std::nullopt;
  return 86400.0 * static_cast<double>(std::chrono::sys_days(when).time_since_epoch().count());
}

std::optional<double> take_time(std::string_view& text) {
  Field hours = take_digits(text, 2), seconds{.digits = 2};
  if (hours.digits == 0 || take_one_of(text, ":") == 0) return std::nullopt;
  const Field minutes = take_digits(text, 2);
  double fraction = 0, scale = 1;
  if (take_one_of(text, ":") != 0) {
    seconds = take_digits(text, 2);
    if (take_one_of(text, ".,") != 0)
      for (; !text.empty() && is_digit(text[0]); text.remove_prefix(1))
        if (scale < 1e15) std::tie(fraction, scale) = std::pair(10 * fraction + (text[0] - '0'), 10 * scale);
  }
  if (const std::string_view half = text.substr(0, 3); is_word(half, " am") || is_word(half, " pm")) {
    if (hours.value > 12) return std::nullopt;
    hours.value = hours.value % 12 + (is_word(half, " pm") ? 12 : 0);
    text.remove_prefix(half.size());
  }
  // A minute may have a leap second, and a day ends at 24:00.
  const double total = 3600 * hours.value + 60 * minutes.value + seconds.value + fraction / scale;
  if (minutes.digits != 2 || seconds.digits != 2 || minutes.value > 59 || seconds.value > 60) return std::nullopt;
  return hours.value < 24 || total == 86400 ? std::optional(total) : std::nullopt;
}

// The seconds by which it is ahead of UTC.
std::optional<int> take_zone(std::string_view& text) {
  take_one_of(text, " ");
  const bool names_utc = take_one_of(text, "Zz") != 0 || take(text, "UTC") || take(text, "GMT");
  const char sign = take_one_of(text, "+-");
  if (sign == 0) return names_utc ? std::optional(0) : std::nullopt;
  const Field hours = take_digits(text, 2);
  const bool has_colon = take_one_of(text, ":") != 0;
  const Field minutes = take_digits(text, 2);
  if (hours.digits != 2 || hours.value > 23 || minutes.value > 59 ||
      (minutes.digits != 2 && (has_colon || minutes.digits > 0)))
    return std::nullopt;
  return (sign == '-' ? -60 : 60) * (60 * hours.value + minutes.value);
}

}  // namespace

std::optional<Moment> moment_in(std::string_view cell, std::optional<bool> day_first) {
  Moment moment;
  if (std::string_view rest = cell; const std::optional<WrittenDate> date = take_written_date(rest)) {
    const std::optional<double> midnight = seconds_at(*date, day_first);
    if (!midnight) return std::nullopt;
    moment = {.seconds = *midnight, .has_date = true};
    if (rest.empty()) return moment;
    if (take_one_of(rest, "Tt ") == 0) return std::nullopt;
    cell = rest;
  }
  const std::optional<double> time = take_time(cell);
  if (!time) return std::nullopt;
  moment.seconds += *time;
  if (cell.empty()) return moment;
  // Without a date, "10:00-12:00" is a span of time.
  const std::optional<int> zone = moment.has_date ? take_zone(cell) : std::nullopt;
  if (!zone || !cell.empty()) return std::nullopt;
  return Moment{moment.seconds - *zone, true, true};
}

bool looks_like_moment(std::string_view cell) {
  if (std::string_view rest = cell; const std::optional<WrittenDate> date = take_written_date(rest)) {
    const bool has_year =
        date->first.digits == 4 ? date->third.digits <= 2 : date->first.digits <= 2 && date->third.digits % 2 == 0;
    return has_year && (rest.empty() || rest[0] == ' ' || rest[0] == 'T');
  }
  return take_digits(cell).digits > 0 && take_one_of(cell, ":") != 0 && take_digits(cell).digits == 2 &&
         cell.find_first_not_of("0123456789:.Z") == std::string_view::npos;
}

bool is_missing_moment(std::string_view cell) { return is_missing(cell) || cell == "NaT" || is_word(cell, "nan"); }

}  // namespace tenon::io
