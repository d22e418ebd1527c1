// A run's log: steps.csv, epochs.csv, and an event file for TensorBoard, in one folder.
#pragma once

#include <chrono>

#include "formats/logs/csv_log.hpp"
#include "learning/trainer/ledger.hpp"

namespace tenon::train {

class RunLog {
 public:
  // Goes on from this many steps and epochs. The names are those of the loss and the metrics.
  RunLog(const std::filesystem::path& folder, std::vector<std::string> names, bool has_validation, std::int64_t steps,
         std::int64_t epochs);
  RunLog(const RunLog&) = delete;
  RunLog& operator=(const RunLog&) = delete;
  ~RunLog();

  // Each records what the ledger has just been given.
  void add_step(const Ledger& ledger, const std::vector<double>& values);
  void add_epoch(const Ledger& ledger);
  // Steps are otherwise written about once a second.
  void flush();

 private:
  using Time = std::chrono::steady_clock;

  std::vector<std::string> names_;
  bool has_validation_;
  io::GrowingFile events_;
  io::CsvLog steps_, epochs_;
  Time::time_point flushed_;
};

}  // namespace tenon::train
