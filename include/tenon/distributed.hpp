// Graphs that several processes run together. <tenon/mpi.hpp> has a group of them.
#pragma once

#include <tenon/var.hpp>

#include <string_view>

namespace tenon::detail {
class Communicator;
}

#pragma GCC visibility push(default)
namespace tenon::distributed {

/// A handle on some processes, each of which is a rank. All must build the same `all_reduce`s and `broadcast`s, and
/// call the functions that hold them, in the same order and from one thread at a time. If they do not, that is an
/// Error.
class Group {
 public:
  /// This process alone.
  Group() = default;
  /// This process's number, from 0.
  int rank() const;
  /// The number of ranks.
  int size() const;

  // These work at once, outside any graph, and every rank must call them.

  /// The root's tensor. The others' must have its type.
  Tensor broadcast(const Tensor&, int root = 0) const;
  /// Returns when every rank has got here.
  void barrier() const;

  /// Gives up, for good, after an error on this rank. Each other rank throws an Error with the message and this rank's
  /// number, as soon as it waits for this one. Only the first message counts, and a group of one takes no notice.
  void abandon(std::string_view message) const noexcept;

 private:
  friend struct GroupAccess;
  std::shared_ptr<detail::Communicator> communicator_;
};

/// How `all_reduce` combines the ranks' values.
enum class Reduction : std::uint8_t { sum, mean, max, min };

// A derivative through these is that of the sum of all the ranks' results.

/// Gives every rank the same combination of all their values, element by element. As with `sum` and `mean`, a sum
/// of integers is an i64, and their mean a float.
Var all_reduce(Operand, const Group&, Reduction = Reduction::sum);
/// Gives every rank the root's value.
Var broadcast(Operand, const Group&, int root = 0);

/// Turns values that were written for a whole batch into the same values from each rank's share of it. The shares are
/// consecutive, in the order of the ranks, along the named extent `batch`.
Vars over_shares(const Vars& values, const Dim& batch, const Group&, Location = Location::current());

}  // namespace tenon::distributed
#pragma GCC visibility pop
