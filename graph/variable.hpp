// What lies behind a shared variable, and how threads take turns with it.
#pragma once

#include "core/fair_mutex.hpp"
#include "core/non_finite.hpp"
#include "graph/node.hpp"

namespace tenon {

// Tells variables with equal names apart, in a way that no walk of a graph affects: by the order in which the program
// made them. An optimiser's state takes its place from its parameter, so the order of a parameter list does not count.
struct Seniority {
  std::uint64_t of_owner, own;
  auto operator<=>(const Seniority&) const = default;
};

struct Variable {
  std::string label;
  Type type;
  Tensor value;    // Dense, and guarded by the mutex. It moves to the device of each function that uses it.
  bool generator;  // It is (seed, calls), and each call of a function that uses it counts one.
  FairMutex mutex;

  // ---- For checkpoints ----

  Seniority seniority;
  std::string label_in_version_1;       // Empty if that is the label.
  std::atomic<bool> is_weight = false;  // A parameter, an optimiser's state or a running statistic.
  NonFinite expected;                   // What it may hold on purpose, as a mask does, unless it is a weight.

  // ---- For whatever is worked out from the value and kept ----

  std::uint64_t version = 0;  // Grows each time the variable is locked for writing.
};

// Holds several variables at once.
class VariableLock {
 public:
  struct Claim {
    Variable* variable;
    FairMutex::Use use;
  };
  using Claims = std::vector<Claim>;

  // One claim for each variable, by address, so that no two threads can wait for each other.
  static Claims in_locking_order(Claims claims);

  // The claims must be in that order, and outlive the lock.
  explicit VariableLock(std::span<const Claim> claims);
  VariableLock(const VariableLock&) = delete;
  VariableLock& operator=(const VariableLock&) = delete;
  ~VariableLock();

 private:
  std::span<const Claim> claims_;
};

// Copies on the CPU, all from one moment: no call's updates are half in them.
Tensors snapshot_of(const Vars& variables);
// Likewise, no call sees only some of the new values. They must have the variables' types.
void set_together(const Vars& variables, const Tensors& values);

}  // namespace tenon
