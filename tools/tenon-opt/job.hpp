// The graph, its arguments and its options, as the command line gives them.
#pragma once

#include <tenon/debug.hpp>

#include "options.hpp"

namespace tenon::opt {

// It has no arguments if nothing that is asked for needs them.
Reproducer job_from(const Options& options);

}  // namespace tenon::opt
