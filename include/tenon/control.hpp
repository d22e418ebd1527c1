// Loops and branches. Bodies are traced once, may capture any outer Var, and are differentiable to any order.
#pragma once

#include <tenon/var.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon {

/// What a loop carries on, and what it stacks.
struct Step {
  Vars carry, outputs = {};
};
/// Options of `scan`.
struct LoopOptions {
  ByName _ = {};
  std::optional<Dim> length = {};  ///< Needed where there is no sequence.
  bool reverse = false;            ///< Visits the items from last to first; outputs line up with their items.
};
/// Options of `while_loop`.
struct WhileOptions {
  ByName _ = {};
  bool must_finish = false;  ///< If `keep_going` still holds after `max_steps` steps, the call throws a LimitError.
};

/// Runs `body` over axis 0 of the sequences. Returns the last carry and the stacked outputs.
Step scan(const std::function<Step(const Vars& carry, const Vars& items)>& body, const Vars& initial,
          const Vars& sequences, LoopOptions = {}, Location = Location::current());

/// Reaching `max_steps` ends the loop; it is no error. Reverse mode costs the steps that run.
Vars while_loop(const std::function<Var(const Vars&)>& keep_going, const std::function<Vars(const Vars&)>& body,
                const Vars& initial, std::int64_t max_steps, Location = Location::current());
namespace detail {
Vars while_loop_with(const std::function<Var(const Vars&)>& keep_going, const std::function<Vars(const Vars&)>& body,
                     const Vars& initial, std::int64_t max_steps, WhileOptions, Location);
}
/// The same, with options. It is a template only so that a last argument of `{}` is not ambiguous.
template <class = void>
Vars while_loop(const std::function<Var(const Vars&)>& keep_going, const std::function<Vars(const Vars&)>& body,
                const Vars& initial, std::int64_t max_steps, WhileOptions options,
                Location where = Location::current()) {
  return detail::while_loop_with(keep_going, body, initial, max_steps, options, where);
}

/// Runs only the side that the scalar `predicate` picks.
Vars cond(Operand predicate, const std::function<Vars()>& then, const std::function<Vars()>& otherwise);

}  // namespace tenon
#pragma GCC visibility pop
