// A transport over MPI, and the start and end of the job. An error inside MPI ends every rank, with MPI's message.
#include <mpi.h>
#include <sched.h>
#include <unistd.h>
#include <tenon/error.hpp>
#include <tenon/mpi.hpp>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "core/never_destroyed.hpp"
#include "ops/distributed/transport.hpp"

namespace tenon::mpi {
namespace {

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it expects each request to end in the function that made it.
class MpiTransport final : public distributed::Transport {
 public:
  MpiTransport() {
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(ranks_, &rank_);
    MPI_Comm_size(ranks_, &size_);
    MPI_Query_thread(&thread_level_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool allows_threads() const override { return thread_level_ >= MPI_THREAD_SERIALIZED; }

  void post(int to, std::span<const std::byte> note, int& pending) override {
    MPI_Request* request = add_request(pending);
    std::vector<std::byte>& copy = owners_.back().note;
    copy.assign(note.begin(), note.end());
    MPI_Isend(copy.data(), static_cast<int>(copy.size()), MPI_BYTE, to, note_tag, ranks_, request);
  }

  bool next_note(std::vector<std::byte>& note) override {
    int has_come = 0, length = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, note_tag, ranks_, &has_come, &status);
    if (has_come == 0) return false;
    MPI_Get_count(&status, MPI_BYTE, &length);
    note.resize(static_cast<std::size_t>(length));
    MPI_Recv(note.data(), length, MPI_BYTE, status.MPI_SOURCE, note_tag, ranks_, MPI_STATUS_IGNORE);
    return true;
  }

  void send(int to, int tag, std::span<const std::byte> data, int& pending) override {
    for (std::size_t done = 0; done < data.size(); done += longest_piece)
      MPI_Isend(&data[done], piece_of(data.size() - done), MPI_BYTE, to, tag, ranks_, add_request(pending));
  }

  void receive(int from, int tag, std::span<std::byte> data, int& pending) override {
    for (std::size_t done = 0; done < data.size(); done += longest_piece)
      MPI_Irecv(&data[done], piece_of(data.size() - done), MPI_BYTE, from, tag, ranks_, add_request(pending));
  }

  bool poll() override {
    if (requests_.empty()) return false;
    int count = 0;
    finished_.resize(requests_.size());
    MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, finished_.data(), MPI_STATUSES_IGNORE);
    for (const int i : std::span(finished_).first(static_cast<std::size_t>(count)))
      --*std::exchange(owners_[static_cast<std::size_t>(i)].pending, nullptr);
    std::erase(requests_, MPI_REQUEST_NULL);
    std::erase_if(owners_, [](const Owner& owner) { return owner.pending == nullptr; });
    return count > 0;
  }

 private:
  static constexpr int note_tag = tags;
  // MPI counts in ints. Pieces also show a rank that waits that data is still coming.
  static constexpr std::size_t longest_piece = 1 << 20;
  static int piece_of(std::size_t bytes) { return static_cast<int>(std::min(bytes, longest_piece)); }

  struct Owner {
    int* pending;
    std::vector<std::byte> note = {};
  };
  MPI_Request* add_request(int& pending) {
    owners_.push_back({&++pending});
    return &requests_.emplace_back(MPI_REQUEST_NULL);
  }

  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1, thread_level_ = MPI_THREAD_SINGLE;
  std::vector<MPI_Request> requests_;
  std::vector<Owner> owners_;  // One for each request.
  std::vector<int> finished_;
};
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

// Each core that this rank may run on counts as one over the number of ranks that may.
int fair_share_of_cores() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::array<int, CPU_SETSIZE> users{};
  for (std::size_t core = 0; core < users.size(); ++core) users[core] = CPU_ISSET(core, &allowed) ? 1 : 0;
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Allreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, machine);
  MPI_Comm_free(&machine);
  double share = 1e-6;  // Three thirds must not round down.
  for (std::size_t core = 0; core < users.size(); ++core) share += CPU_ISSET(core, &allowed) ? 1.0 / users[core] : 0;
  return std::max(static_cast<int>(share), 1);
}

// MPI calls this as it finishes, whoever finishes it. Once one rank has exited with an error, `mpirun` kills the rest,
// so what they have printed must be out by then.
int leave_world(MPI_Comm, int, void*, void*) {
  std::cout.flush();
  std::fflush(nullptr);
  if (const std::optional<std::string> failure = distributed::leave(world())) {
    std::fprintf(stderr, "%s\n", failure->c_str());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return MPI_SUCCESS;
}

pid_t starter = 0;  // A forked child exits without it.

void finish_mpi() {
  int is_finished = 0;
  MPI_Finalized(&is_finished);
  if (is_finished == 0 && getpid() == starter) MPI_Finalize();
}

distributed::Group joined_world() {
  int is_started = 0, is_finished = 0, thread_level = 0, key = 0;
  MPI_Initialized(&is_started);
  MPI_Finalized(&is_finished);
  if (is_finished != 0) throw Error("mpi::world: the program has finished MPI, which cannot be started again");
  if (is_started == 0) {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_level);
    starter = getpid();
    std::atexit(finish_mpi);
  }
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave_world, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  distributed::use_cores(fair_share_of_cores());
  return group_over(std::make_unique<MpiTransport>());
}

}  // namespace

distributed::Group world() {
  static const NeverDestroyed<distributed::Group> group(joined_world());
  return *group;
}

}  // namespace tenon::mpi
