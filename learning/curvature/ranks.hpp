// Curvature across ranks. Every rank gets the same products, so solvers, which see only those, decide alike.
#pragma once

#include <tenon/options.hpp>

#include "autodiff/shares/over_shares.hpp"

namespace tenon::curvature {

// For a graph that has been rewritten for shares already, or that holds no batch.
inline CompileOptions without_ranks(CompileOptions options) {
  options.ranks = {};
  return options;
}

}  // namespace tenon::curvature
