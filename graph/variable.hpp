// What lies behind a shared variable, and how threads take turns with it.
#pragma once

#include <functional>

#include "core/fair_mutex.hpp"
#include "core/function_ref.hpp"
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
  Tensor value;            // Dense, and guarded by the mutex. It moves to the device of each function that uses it.
  bool generator = false;  // It is (seed, calls), and each call of a function that uses it counts one.
  FairMutex mutex;

  // ---- For checkpoints ----

  Seniority seniority;
  std::string label_in_version_1;       // Empty if that is the label.
  std::atomic<bool> is_weight = false;  // A parameter, an optimiser's state or a running statistic.
  NonFinite expected;                   // What it may hold on purpose, as a mask does, unless it is a weight.

  // ---- For whatever is worked out from the value and kept ----

  std::uint64_t version = 0;  // Grows each time the variable is locked for writing.

  // ---- For fine-tuning ----

  std::atomic<bool> is_frozen = false;   // No function that is compiled now may update it.
  std::atomic<bool> is_waiting = false;  // It has no value yet. Locking it gives it its first.
  std::mutex side_mutex;                 // Guards what follows, which even a reader may change.
  std::function<Tensor()> first_value;
  struct Checksum {
    std::uint64_t version;
    std::uint32_t crc;
  };
  std::optional<Checksum> checksum;
};

// One that gets its value from `first_value` when that is first needed, and never if it is overwritten before then.
Var make_waiting_variable(const Type& type, std::string name, std::function<Tensor()> first_value);

// Holds several variables at once. Each then has a value, and those to be written share its memory with nothing.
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
  friend class Overwriting;
  struct AsTheyAre {};
  VariableLock(std::span<const Claim> claims, AsTheyAre);

  std::span<const Claim> claims_;
};

// Holds variables whose values are all to be replaced, and so need be neither drawn nor copied first.
class Overwriting {
 public:
  explicit Overwriting(const Vars& variables);

  // Null if it has no memory yet, or shares it with a lazy copy. It must then be given some with `stage`.
  const Tensor* memory_of(const Var& variable) const;
  // The value must be dense, and be written by no one else unless they are its sole owner.
  void stage(const Var& variable, Tensor value);
  // Gives the variables what was staged, and has `fill` write the memory of each other, by its place in the list.
  void commit(FunctionRef<void(std::size_t, const Tensor& memory)> fill);

 private:
  Vars variables_;
  VariableLock::Claims claims_;
  VariableLock lock_;
  std::map<const Variable*, Tensor> staged_;
};

// Copies on the CPU, all from one moment: no call's updates are half in them.
Tensors snapshot_of(const Vars& variables);
// The same as lazy copies. If one is still held when its variable is next written, the variable moves to new memory.
Tensors lazy_snapshot_of(const Vars& variables);
// Likewise, no call sees only some of the new values. They must have the variables' types.
void set_together(const Vars& variables, const Tensors& values);

}  // namespace tenon
