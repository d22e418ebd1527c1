// The updates that layers ask for while a graph is built, such as batch norm's new statistics.
//
// C++ leaves the order of a call's arguments open, and in
//
//     compile({x}, {norm(x, mode)}, {.updates = mode.updates()})
//
// GCC reads the list before it calls the layer, and Clang after. So an update that is asked for after the list was read
// is noted as late, and `compile` adds it. A program that never reads the list, or that has compiled since it last did,
// is leaving the updates out on purpose, and gets none.
#pragma once

#include <tenon/function.hpp>

#include <thread>
#include <unordered_map>

namespace tenon {

// It must be owned by a std::shared_ptr.
class CollectedUpdates : public std::enable_shared_from_this<CollectedUpdates> {
 public:
  // The list so far, for the user to compile.
  Updates read();
  // The same for the library, which does not count as reading it.
  Updates so_far() const;

  // The target itself, if it has no update yet.
  Var next_value_of(const Var& target) const;
  // `in_output` is a value that the layer's output is made from, which tells the graphs that hold this call of the
  // layer from those that do not. If it is empty, any graph that has the update's inputs is taken to hold it.
  void set(const Update& update, const Var& in_output);

  // `updates`, which a function is being compiled with, and the late ones that belong to that function.
  static Updates completed(Updates updates, const Vars& inputs, const Vars& outputs);

 private:
  struct Late {
    Var value, in_output;
  };
  struct Reading {
    std::thread::id thread;
    Updates list;
    std::vector<Late> late = {};
  };

  static bool belongs_to(const Reading& reading, const Updates& updates, const Vars& inputs, const Vars& outputs);
  void add_late_to(Updates& updates, const Reading& reading) const;

  Updates updates_;
  std::unordered_map<std::uint64_t, std::size_t> positions_;  // In `updates_`, by the id of the target.
  std::optional<Reading> reading_;                            // The latest, until it has been compiled.
};

}  // namespace tenon
