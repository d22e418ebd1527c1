// Turning a user's callback into a body.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// Tells the nodes made after it from those made before.
class Trace {
 public:
  // The outer values that `results` use, `parameters` aside.
  Vars captured_by(const Vars& results, const Vars& parameters = {}) const;

 private:
  std::uint64_t start_ = latest_id();
};

// Counts the callbacks that this thread is inside. Passes recurse over bodies, so too many are a LimitError.
class Nesting {
 public:
  static constexpr int deepest = 64;

  Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting();
};

// Lives while this thread traces the sides of a `cond`, of which only one will run.
class InBranch {
 public:
  InBranch();
  InBranch(const InBranch&) = delete;
  InBranch& operator=(const InBranch&) = delete;
  ~InBranch();

  static bool now();
};

// Calls the user, whose ops then have their own names and lines.
template <class F, class... Args>
auto call_back(const F& callback, const Args&... arguments) {
  if (!callback) fail<GraphError>("a callback is empty");
  const Nesting nesting;
  const Site site = Site::callback();
  return callback(arguments...);
}

// While one lives, this thread's random draws depend on `index`, which is a loop's step or a vmap's lane.
class DrawIndex {
 public:
  explicit DrawIndex(const Var& index);
  DrawIndex(const DrawIndex&) = delete;
  DrawIndex& operator=(const DrawIndex&) = delete;
  ~DrawIndex();

  static const Vars& enclosing();
};

}  // namespace tenon
