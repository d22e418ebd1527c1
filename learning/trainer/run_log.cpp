#include "learning/trainer/run_log.hpp"

#include "formats/errors.hpp"
#include "formats/logs/events.hpp"
#include "ops/build.hpp"

namespace tenon::train {
namespace {

using Names = std::vector<std::string>;
using Scalars = std::vector<std::pair<std::string, double>>;

constexpr std::chrono::seconds flush_interval{1};

std::filesystem::path created(const std::filesystem::path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (error) io::fail("{}: the folder for the log cannot be made: {}", folder.string(), error.message());
  return folder;
}

Names epoch_columns(const Names& names, bool has_validation) {
  Names columns = joined(Names{"epoch"}, names);
  if (has_validation)
    for (const std::string& name : names) columns.push_back("validation " + name);
  return columns;
}

}  // namespace

RunLog::RunLog(const std::filesystem::path& folder, Names names, bool has_validation, std::int64_t steps,
               std::int64_t epochs)
    : names_(std::move(names)),
      has_validation_(has_validation),
      events_(created(folder) / io::new_event_file_name()),
      steps_(folder / "steps.csv", joined(Names{"step"}, names_), steps),
      epochs_(folder / "epochs.csv", epoch_columns(names_, has_validation), epochs) {
  events_.add(io::opening_events(steps + 1));
  flush();
}

RunLog::~RunLog() {
  try {
    flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `fit` has flushed, and reported any error.
  }
}

void RunLog::add_step(const Ledger& ledger, const std::vector<double>& values) {
  Scalars scalars;
  for (std::size_t i = 0; i < names_.size(); ++i) scalars.emplace_back("step/" + names_[i], values[i]);
  events_.add(io::scalars_event(ledger.steps(), scalars));
  steps_.add_row(ledger.steps(), values);
  if (Time::now() - flushed_ > flush_interval) flush();
}

void RunLog::add_epoch(const Ledger& ledger) {
  Scalars scalars;
  std::vector<double> row;
  const auto add = [&](const std::string& group, const Metrics& metrics) {
    for (const std::string& name : names_) {
      scalars.emplace_back(group + name, metrics.at(name));
      row.push_back(metrics.at(name));
    }
  };
  add("training/", ledger.history().training.back());
  if (has_validation_) add("validation/", ledger.history().validation.back());
  events_.add(io::scalars_event(ledger.steps(), scalars));
  epochs_.add_row(ledger.epochs(), row);
  flush();
}

void RunLog::flush() {
  events_.flush();
  steps_.flush();
  epochs_.flush();
  flushed_ = Time::now();
}

}  // namespace tenon::train
