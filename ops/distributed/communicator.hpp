// What a Group points at. It matches this rank's exchanges with the others', and turns whatever would leave it waiting
// for ever into an Error: a rank that exchanges something else, that gives up, or that has ended.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "core/function_ref.hpp"
#include "ops/distributed/exchange.hpp"

namespace tenon {

class detail::Communicator {
 public:
  using Terms = distributed::Terms;

  explicit Communicator(std::unique_ptr<distributed::Transport> transport);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  // If not, no graph need be searched for collectives.
  static bool has_ever_existed();

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Counts the collectives that the program has built, so that each has the same number on every rank.
  int next_number() { return built_++; }

  // `fill` writes this rank's values. The exchange then goes on in the background.
  void start(const Terms& terms, FunctionRef<void(std::byte*)> fill);
  // Waits for a part of the present phase. The phase ends when all its parts have been finished.
  void finish(int part, FunctionRef<void(const std::byte*)> read);
  // Both at once, as a phase of its own. The tensors are dense, and on the CPU.
  void exchange(Terms terms, const Tensor& values, const Tensor& result);

  void abandon(std::string_view message) noexcept;
  std::optional<std::string> leave();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Heading = distributed::Heading;
  struct Note {
    Heading heading;
    std::vector<std::byte> bytes;  // All of it.
  };
  // That a rank will not finish this phase, or any later one.
  struct Ending {
    std::int64_t phase;
    std::string reason;
  };

  // True if anything happened.
  bool progress();
  void read_notes();
  bool deliver(const Note& note);
  void wait(Lock& lock, FunctionRef<bool()> is_over);
  void serve();

  bool is_broken() const { return ending_ && ending_->phase <= phase_; }
  void require_whole() const;
  void note_ending(std::int64_t phase, std::string reason);
  void give_up(std::string reason);

  // Exchanges that a failure left in flight must outlive the transport.
  distributed::BufferPool pool_;
  std::map<int, distributed::Exchange> open_;
  std::unique_ptr<distributed::Transport> transport_;
  int rank_, size_;
  std::atomic<int> built_ = 0;

  std::mutex mutex_;
  std::int64_t phase_ = 0;
  int finished_parts_ = 0, next_tag_ = 0, ranks_gone_ = 0, unsent_endings_ = 0;
  std::list<Note> inbox_;               // Notes that came before this rank started their exchange.
  std::optional<Ending> ending_;        // The earliest.
  std::optional<std::string> failure_;  // The first reason for which any rank gave up.
  bool has_given_up_ = false, has_left_ = false;
  std::atomic<bool> is_waiting_ = false;
  std::condition_variable has_work_;
  std::thread background_;
};
using detail::Communicator;

namespace distributed {
struct GroupAccess {
  // Null for a group of one.
  static auto& communicator(auto& group) { return group.communicator_; }
};
}  // namespace distributed

}  // namespace tenon
