#include "learning/trainer/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <iostream>

#include "ops/build.hpp"

namespace tenon::train {
namespace {

constexpr std::chrono::milliseconds redraw_interval{100};
constexpr std::int64_t bar_width = 12;
constexpr std::size_t widest_line = 80, longest_name = 60;
constexpr const char *indent = "    ", *gap = "  ";

// mpirun gives its ranks a terminal of no size, even if its own output goes to a file.
std::size_t terminal_columns(bool is_one_of_several) {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  if (size.ws_col > 0) return size.ws_col;
  return is_one_of_several ? 0 : widest_line;
}

// 0:07, 12:30 or 3:05:00.
std::string as_time(double seconds) {
  const auto whole = std::llround(std::min(seconds, 1e15));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// A terminal would obey a control character.
std::string fit_to_print(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
  return fmt::format("{:.{}}", name, longest_name);
}

}  // namespace

Progress::Progress(std::vector<std::string> names, std::int64_t epochs, std::int64_t steps_per_epoch,
                   std::int64_t first_step, bool is_one_of_several)
    : names_(std::move(names)),
      epochs_(epochs),
      steps_per_epoch_(steps_per_epoch),
      first_step_(first_step),
      step_(first_step),
      columns_(terminal_columns(is_one_of_several)) {}

Progress::~Progress() {
  try {
    clear_bar();
  } catch (const std::ios::failure&) {  // NOLINT(bugprone-empty-catch): the user may have asked std::cout to throw.
  }
}

void Progress::count_step(std::int64_t examples) {
  ++step_;
  examples_ += examples;
}

bool Progress::is_bar_due() const { return columns_ > 0 && Time::now() - drawn_ > redraw_interval; }

void Progress::say(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text, line;
  for (const std::string& part : parts) {
    if (!line.empty() && line.size() + separator.size() + part.size() > widest_line) {
      text += line + '\n';
      line = indent + part;
    } else {
      line += line.empty() ? part : std::string(separator) + part;
    }
  }
  std::cout << text << line << '\n' << std::flush;
}

void Progress::show_bar(const Metrics& so_far) {
  const std::int64_t filled = step_ % steps_per_epoch_ * bar_width / steps_per_epoch_;
  std::string line = fmt::format("{}  [{:#<{}}{:.<{}}]", heading(), "", filled, "", bar_width - filled);
  for (const std::string& part : joined(pace(), listed(so_far))) {
    // A line that wrapped could not be drawn over.
    if (line.size() + std::strlen(gap) + part.size() >= std::min(columns_, widest_line)) break;
    line += gap + part;
  }
  std::cout << '\r' << line << "\033[K" << std::flush;
  has_bar_ = true;
  drawn_ = Time::now();
}

void Progress::show_epoch(const Metrics& training, const Metrics& validation) {
  clear_bar();
  say(joined(joined(std::vector{heading()}, listed(training)), pace()), gap);
  if (validation.empty()) return;
  std::vector<std::string> parts = listed(validation);
  parts[0] = "  validation " + parts[0];
  say(parts, gap);
}

void Progress::clear_bar() {
  if (std::exchange(has_bar_, false)) std::cout << "\r\033[K" << std::flush;
}

std::string Progress::heading() const {
  return fmt::format("epoch {:{}}/{}", (step_ - 1) / steps_per_epoch_ + 1, std::to_string(epochs_).size(), epochs_);
}

std::vector<std::string> Progress::listed(const Metrics& metrics) const {
  std::vector<std::string> parts;
  for (const std::string& name : names_)
    parts.push_back(fmt::format("{} {:#.4g}", fit_to_print(name), metrics.at(name)));
  return parts;
}

std::vector<std::string> Progress::pace() const {
  const double seconds = std::chrono::duration<double>(Time::now() - started_).count();
  const auto left = static_cast<double>(epochs_ * steps_per_epoch_ - step_);
  const std::string time = left > 0 ? as_time(seconds * left / static_cast<double>(step_ - first_step_)) + " left"
                                    : "took " + as_time(seconds);
  const double rate = static_cast<double>(examples_) / seconds;
  return {fmt::format("{:.{}f} examples/s", rate, rate < 10 ? 2 : 0), time};
}

}  // namespace tenon::train
