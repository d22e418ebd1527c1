#include "learning/trainer/signal_watch.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include "graph/node.hpp"

namespace tenon::train {
namespace {

struct Handling {
  std::atomic<unsigned> arrivals;
  int watches;
  struct sigaction before;
};
constinit std::array<Handling, NSIG> handlings{};
constinit std::mutex handlings_mutex;

Handling& handling_of(int signal) { return handlings[static_cast<std::size_t>(signal)]; }

void note(int signal) {
  ++handling_of(signal).arrivals;
  sigaction(signal, &handling_of(signal).before, nullptr);
}

}  // namespace

void SignalWatch::require_catchable(const std::vector<int>& signals) {
  for (const int signal : signals)
    if (signal < 1 || signal >= NSIG || signal == SIGKILL || signal == SIGSTOP)
      fail<Error>("{} is not a signal that a program can catch", signal);
}

SignalWatch::SignalWatch(const std::vector<int>& signals) {
  require_catchable(signals);
  watched_.reserve(signals.size());
  struct sigaction noting = {};
  noting.sa_handler = note;
  noting.sa_flags = SA_RESTART;
  const std::scoped_lock lock(handlings_mutex);
  for (const int signal : signals) {
    Handling& handling = handling_of(signal);
    watched_.push_back({signal, handling.arrivals});
    if (handling.watches++ == 0) sigaction(signal, nullptr, &handling.before);
    sigaction(signal, &noting, nullptr);
  }
}

SignalWatch::~SignalWatch() {
  const std::scoped_lock lock(handlings_mutex);
  for (const Watched& watched : watched_)
    if (Handling& handling = handling_of(watched.signal); --handling.watches == 0)
      sigaction(watched.signal, &handling.before, nullptr);
}

bool SignalWatch::has_noticed() const {
  return std::ranges::any_of(
      watched_, [](const Watched& watched) { return handling_of(watched.signal).arrivals != watched.arrivals_before; });
}

}  // namespace tenon::train
