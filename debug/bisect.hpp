#pragma once

#include <tenon/function.hpp>

#include "optim/passes.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon {

// A body whose extents are bound, and what to run it on.
struct Trial {
  Body body;
  Tensors arguments;
  std::vector<std::string> result_names = {};
  std::optional<Subject> subject = {};  // What the passes are given, if that is not just the body.
};

inline constexpr int thorough_blurs = 12;

// See `bisect`. What the body as written throws is passed on.
std::optional<Firing> find_culprit(const Trial& trial, const Pipeline& pipeline, const Backend& backend,
                                   int most_blurs = thorough_blurs);

}  // namespace tenon
