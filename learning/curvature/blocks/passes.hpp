// The Fisher information as a sum over backward passes.
//
// For one example it is J^T H J, where H is the Hessian of the negative log-likelihood in the outputs. With H = S S^T,
// that is the sum over S's columns s of (J^T s) (J^T s)^T, and each J^T s is one backward pass.
#pragma once

#include <tenon/curvature.hpp>

#include "graph/leaves.hpp"

namespace tenon::curvature {

// An error unless a Fisher information can be taken of these.
void require_model(const Var& outputs, Likelihood likelihood, const Vars& parameters, const CompileOptions& options);

// S times a direction that is shaped like the outputs.
Var root_times(const Var& outputs, Likelihood likelihood, const Var& direction);

// A loop whose body is built first, as graphs of `index`. Only one pass's values are in memory at a time.
struct Passes {
  Dim count;
  Var index = placeholder({i64, {}}, "pass");

  // 1 at one element, which is the next for each pass and wraps around.
  Var unit(const Type& type) const;
  Vars summed(const Vars& results) const;
  Var stacked(const Var& result) const;
};

}  // namespace tenon::curvature
