// Giving a formula a derivative other than that of its steps.
#pragma once

#include "ops/build.hpp"

namespace tenon {

using Formula = std::function<Vars(const Vars& x)>;
// From x, y and the derivatives of one of them, those of the other.
using DerivativeRule = std::function<Vars(const Vars& x, const Vars& y, const Vars& given)>;

// What the public `custom_rop` and `custom_lop` do, for ops that lie below the derivatives.
Var with_rop(const std::function<Var(const Vars& x)>& f,
             const std::function<Var(const Vars& x, const Var& y, const Vars& dx)>& rop, const Vars& x);
Vars with_rops(const Formula& f, const DerivativeRule& rop, const Vars& x);
Vars with_lop(const Formula& f, const DerivativeRule& lop, const Vars& x);

// The values y, with the tangents that `proxy(y, held, x)` has when only x varies. `held` has the values of x. The next
// derivative lets all three vary, so the proxy need be right only to first order.
Vars with_derivative_of(const std::function<Vars(const Vars& y, const Vars& held, const Vars& x)>& proxy, const Vars& y,
                        const Vars& x);

}  // namespace tenon
