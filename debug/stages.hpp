// The graph part of the way through the pipeline.
#pragma once

#include <tenon/function.hpp>

#include "optim/passes.hpp"

namespace tenon {

// What the first so many firings make of a body, with numbers for its extents.
Body after_firings(const Pipeline& pipeline, const Subject& subject, std::int64_t count);
std::vector<Firing> firings_of(const Pipeline& pipeline, const Subject& subject);

// The least number in (good, bad] for which `is_bad` holds, given that it does for `bad` and not for `good`.
std::int64_t first_bad(std::int64_t good, std::int64_t bad, FunctionRef<bool(std::int64_t)> is_bad);

}  // namespace tenon
