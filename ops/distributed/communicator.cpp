#include "ops/distributed/communicator.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "core/array.hpp"
#include "graph/site.hpp"

namespace tenon {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using distributed::Exchange;
using distributed::Transport;

// A rank that waits polls, and offers its core between polls. When nothing has come for a while, it naps instead.
constexpr auto longest_polling = 300us, nap = 50us;
// After a failure, how long the others have to end by themselves.
constexpr auto grace = 5s;

std::atomic<bool> any_was_made = false;

std::string description_of(const distributed::Terms& terms) {
  using enum distributed::Pattern;
  if (terms.count == 0 && terms.signature == 0 && terms.pattern == max) return "a barrier";
  const bool has_root = terms.pattern == broadcast || terms.pattern == sum_to_root;
  return fmt::format("{}{} of {} {} values", name_of(terms.pattern), has_root ? fmt::format(" {}", terms.root) : "",
                     terms.count, name_of(terms.dtype));
}

std::string disagreement(int rank, const distributed::Terms& ours, const distributed::Heading& theirs) {
  const std::string here = description_of(ours), there = description_of(theirs.terms);
  return fmt::format(
      "the ranks disagree: rank {} is at {}, but rank {} is at {}{}. All must build the same all_reduce and broadcast "
      "ops in the same order, on values of the same types, and each function must use the same ones on every rank",
      rank, here, theirs.from, there, here == there ? " of another op, shape or step of a loop" : "");
}

}  // namespace

Communicator::Communicator(std::unique_ptr<Transport> transport)
    : transport_(std::move(transport)), rank_(transport_->rank()), size_(transport_->size()) {
  any_was_made = true;
  if (transport_->allows_threads()) background_ = std::thread([this] { serve(); });
}

Communicator::~Communicator() {
  {
    const Lock lock(mutex_);
    has_left_ = true;
  }
  has_work_.notify_one();
  if (background_.joinable()) background_.join();
}

bool Communicator::has_ever_existed() { return any_was_made; }

// ---- Exchanges ----

void Communicator::start(const Terms& terms, FunctionRef<void(std::byte*)> fill) try {
  const Lock lock(mutex_);
  require_whole();
  if (open_.contains(terms.part) || (!open_.empty() && open_.begin()->second.terms().signature != terms.signature))
    fail<Error>("two threads use one group of ranks at once");
  const Heading heading{.from = rank_, .tag = next_tag_, .phase = phase_, .terms = terms};
  Exchange& exchange = open_.try_emplace(terms.part, *transport_, pool_, heading).first->second;
  next_tag_ = (next_tag_ + 2) % Transport::tags;
  fill(exchange.data());
  exchange.start();
  if (exchange.is_short()) return;
  progress();
  if (terms.parts > 1) has_work_.notify_one();
} catch (const std::exception& error) {
  abandon(error.what());
  throw;
}

void Communicator::finish(int part, FunctionRef<void(const std::byte*)> read) {
  Lock lock(mutex_);
  const Exchange& exchange = open_.at(part);
  wait(lock, [&] { return exchange.is_done() || is_broken(); });
  if (!exchange.is_done()) require_whole();
  read(exchange.data());
  if (++finished_parts_ == exchange.terms().parts) {
    finished_parts_ = 0;
    ++phase_;
  }
  open_.erase(part);
}

void Communicator::exchange(Terms terms, const Tensor& values, const Tensor& result) {
  terms.count = values.size();
  terms.dtype = values.dtype();
  start(terms, [&](std::byte* to) { std::copy_n(array_of(values).data, terms.bytes(), to); });
  finish(0, [&](const std::byte* from) { std::copy_n(from, terms.bytes(), array_of(result).data); });
}

// ---- Progress ----

void Communicator::read_notes() {
  for (Note note; transport_->next_note(note.bytes);) {
    std::memcpy(&note.heading, note.bytes.data(), sizeof note.heading);
    const Heading& heading = note.heading;
    if (heading.kind == Heading::Kind::exchange) {
      if (!deliver(note)) inbox_.push_back(note);
    } else if (heading.kind == Heading::Kind::left) {
      ++ranks_gone_;
      note_ending(heading.phase, fmt::format("rank {} ended while rank {} still needed it", heading.from, rank_));
    } else {
      const std::string reason(reinterpret_cast<const char*>(note.bytes.data()) + sizeof heading,
                               note.bytes.size() - sizeof heading);
      if (!failure_) failure_ = reason;
      note_ending(heading.phase, reason);
    }
  }
}

// False if it must wait for this rank to get that far.
bool Communicator::deliver(const Note& note) {
  const Heading& theirs = note.heading;
  if (theirs.phase != phase_ || open_.empty() || is_broken()) return false;
  const auto found = open_.find(theirs.terms.part);
  const Terms& ours = (found != open_.end() ? found : open_.begin())->second.terms();
  if (found == open_.end() && ours.signature == theirs.terms.signature) return false;
  if (ours == theirs.terms) {
    found->second.hear(theirs, std::span(note.bytes).subspan(sizeof theirs));
  } else {
    give_up(disagreement(rank_, ours, theirs));
  }
  return true;
}

bool Communicator::progress() {
  const bool has_moved = transport_->poll();
  inbox_.remove_if([&](const Note& note) { return deliver(note); });
  read_notes();
  if (!is_broken())
    for (auto& [part, exchange] : open_) exchange.advance();
  return has_moved;
}

void Communicator::wait(Lock& lock, FunctionRef<bool()> is_over) {
  is_waiting_ = true;
  for (Clock::time_point quiet_since = Clock::now(); !is_over();) {
    if (progress()) quiet_since = Clock::now();
    if (is_over()) break;
    lock.unlock();
    Clock::now() - quiet_since < longest_polling ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
    lock.lock();
  }
  is_waiting_ = false;
}

// A network moves long data only while it is polled. This thread sees to that while the caller computes.
void Communicator::serve() {
  const auto is_moving = [](const auto& entry) { return !entry.second.is_short() && !entry.second.is_done(); };
  Lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return has_left_ || (!is_broken() && std::ranges::any_of(open_, is_moving)); });
    if (has_left_) return;
    bool has_moved = false;
    try {
      has_moved = !is_waiting_ && progress();
    } catch (const std::exception& error) {
      give_up(fmt::format("rank {} failed: {}", rank_, error.what()));
    }
    lock.unlock();
    has_moved ? std::this_thread::yield() : std::this_thread::sleep_for(is_waiting_ ? 10 * nap : 2 * nap);
    lock.lock();
  }
}

// ---- Endings ----

void Communicator::require_whole() const {
  if (ending_ && is_broken()) fail<Error>("{}", failure_.value_or(ending_->reason));
}

void Communicator::note_ending(std::int64_t phase, std::string reason) {
  if (!ending_ || phase < ending_->phase) ending_ = {phase, std::move(reason)};
}

// A rank that has only heard of a failure passes it on: the others may not have heard yet when they see this one end.
void Communicator::give_up(std::string reason) {
  if (std::exchange(has_given_up_, true)) return;
  if (ending_ && is_broken()) reason = failure_.value_or(ending_->reason);
  if (!failure_) failure_ = reason;
  note_ending(phase_, reason);
  post_to_all(*transport_, {.kind = Heading::Kind::abandoned, .from = rank_, .phase = phase_},
              std::as_bytes(std::span(reason)), unsent_endings_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): if the others cannot be told, ending the process tells them.
void Communicator::abandon(std::string_view message) noexcept {
  Lock lock(mutex_);
  if (has_left_) return;
  give_up(fmt::format("rank {} failed: {}", rank_, message));
  const Clock::time_point end = Clock::now() + grace;
  wait(lock, [&] { return unsent_endings_ == 0 || Clock::now() > end; });
}

std::optional<std::string> Communicator::leave() {
  Lock lock(mutex_);
  if (std::exchange(has_left_, true)) return std::nullopt;
  has_work_.notify_one();
  note_ending(phase_, fmt::format("rank {} has left its group", rank_));
  post_to_all(*transport_, {.kind = Heading::Kind::left, .from = rank_, .phase = phase_}, {}, unsent_endings_);
  Clock::time_point last_whole = Clock::now();
  wait(lock, [&] {
    if (!failure_) last_whole = Clock::now();
    return (ranks_gone_ == size_ - 1 && unsent_endings_ == 0) || Clock::now() - last_whole > grace;
  });
  return ranks_gone_ == size_ - 1 ? std::nullopt : failure_;
}

}  // namespace tenon
