#include "formats/tables/layout/guesses.hpp"

#include <algorithm>
#include <map>

#include "formats/errors.hpp"
#include "formats/tables/cells/dates.hpp"
#include "formats/tables/cells/labels.hpp"

namespace tenon::io {

using Kind = TableColumn::Kind;

Kind Guesses::kind_of(const Layout& layout, std::size_t column, const TableColumn* like) const {
  if (layout.is_said_to_be_text(column) || found_text.contains(column)) return Kind::text;
  if (like != nullptr && (like->kind == Kind::text || like->kind == Kind::number)) return like->kind;
  if (!encodes) return Kind::number;
  const TableOptions& options = layout.options();
  std::map<Kind, int> votes{{like != nullptr ? like->kind : Kind::number, 0}};
  for (const Row& row : layout.first_rows()) {
    const std::string_view cell = row.cells[column];
    if (is_missing(cell) || std::ranges::count(options.missing_marks, cell) > 0) continue;
    const std::optional<Moment> moment = moment_in(cell, options.day_first);
    if (moment)
      ++votes[moment->has_date ? Kind::date : Kind::time];
    else if (!is_missing_moment(cell))
      ++votes[is_number(cell) ? Kind::number : Kind::text];
  }
  return std::ranges::max_element(votes, {}, [](const auto& entry) { return entry.second; })->first;
}

std::vector<const TableColumn*> twins_in_like(const Layout& layout) {
  const std::vector<TableColumn>& like = layout.options().like;
  std::vector<const TableColumn*> twins(layout.columns().size());
  if (like.empty()) return twins;
  if (layout.names().empty() || std::ranges::all_of(like, &std::string::empty, &TableColumn::name)) {
    if (like.size() != twins.size())
      fail("it has {} columns and the option `like` has {}, and there are no names to match them by", twins.size(),
           like.size());
    std::ranges::transform(like, twins.begin(), [](const TableColumn& column) { return &column; });
    return twins;
  }
  // Columns of one name are matched in order. A name that is spelled another way must not get new codes unnoticed.
  std::vector<bool> is_taken(like.size());
  for (const bool is_exact : {true, false}) {
    std::multimap<std::string, std::size_t> free;
    const auto key_of = [&](const std::string& name) { return is_exact ? name : folded(name); };
    for (std::size_t k = 0; k < like.size(); ++k)
      if (!is_taken[k]) free.emplace(key_of(like[k].name), k);
    for (std::size_t i = 0; i < twins.size(); ++i) {
      const auto [first, end] = free.equal_range(key_of(layout.names()[layout.columns()[i]]));
      if (twins[i] != nullptr || first == end) continue;
      twins[i] = &like[first->second];
      is_taken[first->second] = true;
      free.erase(first);
    }
  }
  const auto stranger = std::ranges::find(twins, nullptr);
  const auto unmatched = std::ranges::find(is_taken, false);
  if (stranger != twins.end() && unmatched != is_taken.end())
    fail(
        "{}: the option `like` has no column of this name, and the file has none called {}; rename it, or leave it out "
        "with the option `drop_columns`",
        layout.name_of(layout.columns()[static_cast<std::size_t>(stranger - twins.begin())]),
        excerpt(like[static_cast<std::size_t>(unmatched - is_taken.begin())].name));
  return twins;
}

}  // namespace tenon::io
