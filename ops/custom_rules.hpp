// Giving a formula a derivative other than that of its steps.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// What the public `custom_rop` does, for ops that lie below the derivatives.
Var with_rop(const std::function<Var(const Vars& x)>& f,
             const std::function<Var(const Vars& x, const Var& y, const Vars& dx)>& rop, const Vars& x);

}  // namespace tenon
