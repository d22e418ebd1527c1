// Dates and times of day, as seconds.
#pragma once

#include <optional>
#include <string_view>

namespace tenon::io {

struct Moment {
  double seconds = 0;  // Since 1970 in UTC, or since midnight if it has no date.
  bool has_date = false, has_zone = false;
};

// ISO 8601, such as 2024-01-31, 2024-01-31T10:30:00.5+01:00 or 10:30, and the forms that are as clear: 2024/01/31,
// 31.01.2024, 31 Jan 2024 and Jan 31, 2024. Only with `day_first` does it read 01/02/2024 or 01-02-2024.
std::optional<Moment> moment_in(std::string_view cell, std::optional<bool> day_first = {});
// Whether it has the form of a date or a time, even one that cannot be read, such as 31/01/24 or 2023-02-29.
bool looks_like_moment(std::string_view cell);
// Empty, NA and the like, or the NaT and NaN of pandas.
bool is_missing_moment(std::string_view cell);

}  // namespace tenon::io
