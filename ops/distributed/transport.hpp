// What a group needs from a network: messages from one rank to another. `tenon::mpi` has one, and so do the tests.
#pragma once

#include <tenon/distributed.hpp>

#include <optional>
#include <span>

#pragma GCC visibility push(default)
namespace tenon::distributed {

// No function waits for another rank. They are called one at a time.
class Transport {
 public:
  // MPICH and Open MPI deliver this much without a reply from the receiver.
  static constexpr std::size_t longest_note = 4000;
  static constexpr int tags = 32000;

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Whether a thread of Tenon's may call it while a function runs.
  virtual bool allows_threads() const = 0;

  // Each of `post`, `send` and `receive` raises `pending`, which falls back during polls as the work gets done.

  // Notes are short, are copied, and come from each rank in the order in which it posted them.
  virtual void post(int to, std::span<const std::byte> note, int& pending) = 0;
  // False if none has come.
  virtual bool next_note(std::vector<std::byte>& note) = 0;

  // Data of any length goes to a receiver that expects that length. It must stay where it is while it is pending.
  virtual void send(int to, int tag, std::span<const std::byte> data, int& pending) = 0;
  virtual void receive(int from, int tag, std::span<std::byte> data, int& pending) = 0;
  // Moves data along. True if some has arrived or left.
  virtual bool poll() = 0;
};

Group group_over(std::unique_ptr<Transport> transport);

// Makes this the number of threads, unless the user has chosen one.
void use_cores(int count);

// Tells the others that this rank will exchange no more, and waits until they have said the same. Nothing, if they
// have. If the group was abandoned and they take too long, the reason.
std::optional<std::string> leave(const Group& group);

}  // namespace tenon::distributed
#pragma GCC visibility pop
