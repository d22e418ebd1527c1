// What the option `ranks` does to a graph.
#pragma once

#include <tenon/distributed.hpp>

namespace tenon {

// `distributed::over_shares`, along the name that the inputs have as their first extent. With a group of one they need
// none.
Vars over_shares_of(const Vars& inputs, const Vars& values, const distributed::Group& ranks);

}  // namespace tenon
