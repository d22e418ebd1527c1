// Turning a user's callback into a body.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// Tells the nodes made after it from those made before.
class Trace {
 public:
  // The outer values that `results` use, `parameters` aside.
  Vars captured_by(const Vars& results, const Vars& parameters = {}) const;
  // The results, with each random draw made since the start depending on `index`: a loop's step or a vmap's lane.
  Vars drawing_anew_at(const Var& index, const Vars& results) const;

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

// Lives while this thread traces a loop, a `cond` or a `vmap`, whose body may run many times or not at all.
// It serves only to refuse side effects there, which leave no trace in the body. No graph depends on it.
class InControlFlow {
 public:
  InControlFlow();
  InControlFlow(const InControlFlow&) = delete;
  InControlFlow& operator=(const InControlFlow&) = delete;
  ~InControlFlow();

  static bool now();
};

// Calls the user, whose ops then have their own names and lines.
template <class F, class... Args>
auto call_back(const F& callback, const Args&... arguments) {
  if (!callback) fail<GraphError>("a callback is empty");
  const Nesting nesting;
  const Site site = Site::callback();
  const CallersFloatMode float_mode;
  return callback(arguments...);
}

// The callback as a function that the library can pass on. It must outlive that.
template <class F>
auto calling_back(const F& callback) {
  return [&callback](const auto&... arguments) { return call_back(callback, arguments...); };
}

// A callback of the library's own, for a loop or a `vmap`, which would otherwise take its ops for the user's.
template <class F>
auto at_this_site(F callback) {
  return [callback, origin = Site::origin()](const auto&... arguments) {
    const Site site(origin);
    return callback(arguments...);
  };
}

}  // namespace tenon
