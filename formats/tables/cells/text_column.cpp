#include "formats/tables/cells/text_column.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "formats/errors.hpp"
#include "formats/tables/cells/dates.hpp"
#include "formats/tables/cells/mixed_cells.hpp"

namespace tenon::io {
namespace {

using Id = Labels::Id;
using Kind = TableColumn::Kind;

// With more labels a column is free text, in which spellings are left alone and a sample shows the rest.
constexpr std::size_t most_examined = 1000;
constexpr Id missing = UINT32_MAX;

// Fewer than among numbers, since "None", "Na" and "-" are fair labels.
bool is_missing_text(std::string_view cell) {
  constexpr std::array<std::string_view, 10> marks{"", "?", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan"};
  return cell.size() <= 4 && std::ranges::find(marks, cell) != marks.end();
}

class TextColumn {
 public:
  TextColumn(const Layout& layout, Labels labels, Strided values, const TableColumn* like, TableColumn& column,
             std::vector<std::string>& notes)
      : layout_(layout),
        options_(layout.options()),
        labels_(std::move(labels)),
        values_(values),
        column_(column),
        notes_(notes),
        meanings_(labels_.size()) {
    if (like != nullptr)
      for (const std::string& label : like->labels) known_.push_back(labels_.id_of(label));
    is_known_.resize(labels_.size());
    for (const Id id : known_) is_known_[id] = true;
    for (Id id = 0; id < meanings_.size(); ++id) meanings_[id] = meaning_of(id);
    is_known_.resize(labels_.size());
    count();
  }

  void encode(bool is_surely_text) {
    const bool is_verbatim = layout_.is_said_to_be_text(position());
    if (!is_verbatim && !is_surely_text) {
      if (read_as_dates()) return;
      require_text();
    }
    if (!is_verbatim && used_.size() <= most_examined) join_spellings();
    write_codes();
  }

 private:
  std::size_t position() const { return static_cast<std::size_t>(column_.position); }
  void note(std::string_view text) { notes_.push_back(fmt::format("{}: {}", layout_.name_of(position()), text)); }

  Id meaning_of(Id id) {
    const std::string_view cell = labels_[id];
    if (std::ranges::count(options_.missing_marks, cell) > 0 || (is_missing_text(cell) && !is_known_[id])) {
      if (!options_.missing)
        throw BadLabel{std::string(cell), "is a missing value; the option `missing` can give it a number"};
      return missing;
    }
    if (is_ascii(cell)) return cell.find("\"\"") == std::string_view::npos ? id : labels_.id_of(unescaped(cell));
    return labels_.id_of(composed(unescaped(cell)));
  }

  void count() {
    counts_.assign(labels_.size(), 0);
    for (std::size_t row = 0; row < values_.size; ++row)
      if (const Id id = meanings_[static_cast<Id>(values_[row])]; id != missing && counts_[id] < UINT32_MAX)
        ++counts_[id];
    used_.clear();
    for (Id id = 0; id < labels_.size(); ++id)
      if (counts_[id] > 0) used_.push_back(id);
  }

  // For an error, it is spelled as in the file.
  BadLabel bad(Id id, std::string fault = {}) const {
    return {std::string(labels_[static_cast<std::size_t>(std::ranges::find(meanings_, id) - meanings_.begin())]),
            std::move(fault)};
  }

  template <class ValueOf>
  void write(ValueOf value_of) const {
    for (std::size_t row = 0; row < values_.size; ++row) {
      const Id id = meanings_[static_cast<Id>(values_[row])];
      values_[row] = id == missing ? options_.missing.value_or(NAN) : value_of(id);
    }
  }

  // The first label that is not one, or the end.
  std::vector<Id>::const_iterator first_without_moment(bool day_first) const {
    return std::ranges::find_if(
        used_, [&](Id id) { return !is_missing_moment(labels_[id]) && !moment_in(labels_[id], day_first); });
  }

  // Only the whole column shows whether the day or the month comes first.
  bool read_as_dates() {
    const auto first = std::ranges::find_if(used_, [&](Id id) { return !is_missing_moment(labels_[id]); });
    const bool by_day = options_.day_first != false && first_without_moment(true) == used_.end();
    const bool by_month = options_.day_first != true && first_without_moment(false) == used_.end();
    if (first == used_.end() || (!by_day && !by_month)) return false;
    const Moment model = moment_in(labels_[*first], by_day).value_or(Moment());
    std::vector<double> seconds(labels_.size(), options_.missing.value_or(NAN));
    for (const Id id : used_) {
      const std::optional<Moment> moment = moment_in(labels_[id], by_day);
      if (!moment && options_.missing) continue;
      if (!moment || moment->has_date != model.has_date) throw bad(id, date_fault());
      if (moment->has_zone != model.has_zone) throw bad(id, zone_fault(moment->has_zone));
      if (by_day && by_month && !moment_in(labels_[id]) &&
          moment_in(labels_[id], false).value_or(Moment()).seconds != moment->seconds)
        throw bad(id, "may have the day or the month first; give the option `day_first`");
      seconds[id] = moment->seconds;
    }
    column_.kind = model.has_date ? Kind::date : Kind::time;
    write([&](Id id) { return seconds[id]; });
    return true;
  }

  void require_text() {
    std::vector<CountedCell> sample;
    for (std::size_t i = 0; i < used_.size(); i += 1 + used_.size() / most_examined)
      sample.push_back({labels_[used_[i]], counts_[used_[i]]});
    const Mixture mixture = mixture_of(sample);
    if (mixture == Mixture::text) return;
    if (mixture == Mixture::damaged_dates) {
      const auto by_day = first_without_moment(options_.day_first.value_or(true));
      const auto by_month = first_without_moment(options_.day_first.value_or(false));
      throw bad(*std::max(by_day, by_month), date_fault());
    }
    const auto word = std::ranges::find_if(used_, [&](Id id) { return is_text(labels_[id]); });
    if (word == used_.end()) throw bad(used_.back());
    if (mixture == Mixture::damaged_numbers) throw bad(*word);
    note(fmt::format("read it as text, numbers included, since it has cells such as {}", excerpt(labels_[*word])));
  }

  // "Red", "red" and "red." are one label, spelled as it is most often.
  void join_spellings() {
    std::vector<Id> by_rank = used_;
    std::ranges::stable_sort(by_rank, std::greater(),
                             [&](Id id) { return std::pair(counts_[id], folded(labels_[id]) == labels_[id]); });
    std::map<std::string, Id> usual;
    if (known_.size() <= most_examined)
      for (const Id id : known_) usual.emplace(folded(labels_[id]), id);
    std::vector<std::string> changes;
    for (const Id id : by_rank) {
      const auto [entry, is_new] = usual.emplace(folded(labels_[id]), id);
      const auto& [key, other] = *entry;
      // Case often matters in short labels, such as "Aa" and "aa" or "mW" and "MW". There a slip must be rare.
      const bool may_differ = key.size() <= 2 && key != "no" && counts_[id] > counts_[other] / 4;
      if (is_new || is_known_[id] || may_differ) continue;
      std::ranges::replace(meanings_, id, other);
      changes.push_back(fmt::format("{} as {}", excerpt(labels_[id]), excerpt(labels_[other])));
    }
    if (changes.empty()) return;
    note(fmt::format("read {}{}; the option `text_columns` keeps spellings apart", changes[0],
                     changes.size() > 1 ? fmt::format(", and joined {} more", changes.size() - 1) : ""));
    count();
  }

  void write_codes() {
    std::erase_if(used_, [&](Id id) { return is_known_[id]; });
    labels_.sort(used_);
    used_.insert(used_.begin(), known_.begin(), known_.end());
    std::vector<Id> codes = std::move(counts_);
    column_.kind = Kind::text;
    column_.labels = labels_.texts_of(used_);
    for (Id code = 0; code < used_.size(); ++code) codes[used_[code]] = code;
    const double fill = options_.missing.value_or(NAN);
    if (fill >= 0 && fill < static_cast<double>(used_.size()) && fill == std::floor(fill) &&
        std::ranges::count(meanings_, missing) > 0)
      throw bad(missing, fmt::format("would get the code of {}; give the option `missing` as NaN or -1",
                                     excerpt(column_.labels[static_cast<std::size_t>(fill)])));
    write([&](Id id) { return static_cast<double>(codes[id]); });
  }

  const Layout& layout_;
  const TableOptions& options_;
  Labels labels_;
  Strided values_;
  TableColumn& column_;
  std::vector<std::string>& notes_;
  std::vector<Id> meanings_;  // For each cell as the file spells it, the label that it stands for, or `missing`.
  std::vector<Id> known_;     // The labels of the table that this one is like.
  std::vector<bool> is_known_;
  std::vector<std::uint32_t> counts_;  // Of the rows that have each label.
  std::vector<Id> used_;               // The labels that some row has.
};

}  // namespace

std::string date_fault() {
  return fmt::format(
      "cannot be read as a date or time like the others; write it as 2024-01-31 or 2024-01-31 10:30, or give it as "
      "the option `missing_marks`. Otherwise {}",
      column_advice);
}

std::string zone_fault(bool has_zone) {
  return fmt::format("has {} time zone, unlike the first in its column; give all of them a zone, or none",
                     has_zone ? "a" : "no");
}

void encode_text(const Layout& layout, Labels labels, Strided values, const TableColumn* like, TableColumn& column,
                 std::vector<std::string>& notes) {
  TextColumn(layout, std::move(labels), values, like, column, notes)
      .encode(like != nullptr && like->kind == Kind::text);
}

}  // namespace tenon::io
