// What the ops that hold users' rules have in common.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// A derivative needs a rule that the user has not given. Callers that have another way catch it.
struct MissingRule : GraphError {
  using GraphError::GraphError;
};

// Each, or zeros like its value where it is empty.
Vars or_zeros_like(const Vars& derivatives, const Vars& values);

// What a rule returned for these values, with zeros for empty Vars. `rule` and `kind` are for errors: "the R-op" must
// give one derivative for each "result", of its type.
Vars checked_derivatives(const Vars& returned, const Vars& values, std::string_view rule, std::string_view kind);

// A substitution in results of which some may be empty.
Vars substitute_in_set(Vars results, const Vars& from, const Vars& to);
// The tangents of a body's results on the arguments x.
Vars jvp_of(const Body& body, const Vars& x, const Vars& dx, const Transforms& transforms);

}  // namespace tenon
