// Ranks as threads of one process, so that tests of groups need no MPI.
#pragma once

#include <algorithm>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "ops/distributed/transport.hpp"

namespace tenon::testing {

// What has been sent and not yet received.
struct Network {
  struct Message {
    int from, tag;
    std::vector<std::byte> bytes;
  };
  struct Mailbox {
    std::deque<std::vector<std::byte>> notes;
    std::list<Message> data;
    std::int64_t notes_ever = 0;
  };

  explicit Network(int ranks) : mailboxes(static_cast<std::size_t>(ranks)) {}
  Mailbox& of(int rank) { return mailboxes[static_cast<std::size_t>(rank)]; }

  std::mutex mutex;
  std::vector<Mailbox> mailboxes;
};

class ThreadTransport final : public distributed::Transport {
 public:
  ThreadTransport(std::shared_ptr<Network> network, int rank) : network_(std::move(network)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(network_->mailboxes.size()); }
  bool allows_threads() const override { return true; }

  void post(int to, std::span<const std::byte> note, int&) override {
    const std::scoped_lock lock(network_->mutex);
    network_->of(to).notes.emplace_back(note.begin(), note.end());
    ++network_->of(to).notes_ever;
  }
  bool next_note(std::vector<std::byte>& note) override {
    const std::scoped_lock lock(network_->mutex);
    auto& notes = network_->of(rank_).notes;
    if (notes.empty()) return false;
    note = std::move(notes.front());
    notes.pop_front();
    return true;
  }

  void send(int to, int tag, std::span<const std::byte> data, int&) override {
    const std::scoped_lock lock(network_->mutex);
    network_->of(to).data.push_back({rank_, tag, std::vector(data.begin(), data.end())});
  }
  void receive(int from, int tag, std::span<std::byte> data, int& pending) override {
    awaited_.push_back({from, tag, data, &++pending});
  }
  bool poll() override {
    const std::scoped_lock lock(network_->mutex);
    auto& sent = network_->of(rank_).data;
    return std::erase_if(awaited_, [&](const Awaited& awaited) {
             const auto found = std::ranges::find_if(sent, [&](const Network::Message& message) {
               return message.from == awaited.from && message.tag == awaited.tag;
             });
             if (found == sent.end()) return false;
             std::ranges::copy(found->bytes, awaited.data.begin());
             sent.erase(found);
             --*awaited.pending;
             return true;
           }) > 0;
  }

 private:
  struct Awaited {
    int from, tag;
    std::span<std::byte> data;
    int* pending;
  };

  std::shared_ptr<Network> network_;
  int rank_;
  std::list<Awaited> awaited_;
};

// Runs `work` on a thread for each rank. If any throws, the others are told, and the first error is thrown here.
// Gives the number of exchanges that rank 0 took part in, if none failed.
inline std::int64_t on_ranks(int ranks, const std::function<void(const distributed::Group&)>& work) {
  const auto network = std::make_shared<Network>(ranks);
  std::once_flag has_failed;
  std::exception_ptr first_error;
  const auto run = [&](int rank) {
    const distributed::Group group = group_over(std::make_unique<ThreadTransport>(network, rank));
    try {
      work(group);
    } catch (const std::exception& error) {
      std::call_once(has_failed, [&] { first_error = std::current_exception(); });
      group.abandon(error.what());
    }
    leave(group);
  };
  std::vector<std::thread> threads;
  threads.reserve(network->mailboxes.size());
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(run, rank);
  for (std::thread& thread : threads) thread.join();
  if (first_error) std::rethrow_exception(first_error);
  // Each of the others posts one note for each exchange, and one as it leaves.
  return ranks == 1 ? 0 : network->of(0).notes_ever / (ranks - 1) - 1;
}

}  // namespace tenon::testing
