// New values for shared variables.
#pragma once

#include <tenon/var.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// All of a call's updates take effect together, or none does.
struct Update {
  Var target, value;
};
/// New values for shared variables.
using Updates = std::vector<Update>;

}  // namespace tenon
#pragma GCC visibility pop
