// The built-in solvers, on vectors. None of them is ever differentiated.
#pragma once

#include "autodiff/solvers/verdict.hpp"

namespace tenon::solvers {

// ---- Linear: linear_methods.cpp ----

using LinearMethod = std::function<Var(const VectorMap& apply, const Var& b, const Goal& goal)>;
// The user's solver. If that is empty, the one that suits the size.
LinearMethod linear_method(const Solver& solver, const Unknowns& unknowns);

// ---- Fixed points: repeating.cpp ----

// What a change in x is measured against. Its start counts too, since x itself may tend to zero.
Var scale_of(const Var& x, const Var& initial);
Attempt by_repeating(const VectorMap& step, const Var& initial, const Goal& goal);

// ---- Roots: roots.cpp ----

struct Root {
  Var x;
  Var error = {};  // An estimate for each unknown, if the solver has one.
};
Root by_newton(const VectorMap& residual, const Var& initial, const Demands& demands, const LinearMethod& solve,
               std::int64_t max_linear_steps);
Attempt attempt_at_root(const VectorMap& residual, const Root& root, const Var& initial, const Demands& demands);

}  // namespace tenon::solvers
