// What a log-density does with points outside its support, and with parameters outside their range.
//
// Every choice here is behind a local gate (ops/primitives/markers.hpp). A plain `where` would have the gradient mask
// all that leads up to it, such as a regression's whole matrix of features. A local gate does not see past a broadcast
// or a sum, so whatever lies behind one must have finite slopes: points outside the support are replaced by one inside
// it, and the logarithm of a parameter that may be 0 is a `flat_log`.
#pragma once

#include "ops/build.hpp"

namespace tenon::distributions {

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// `where`, behind a local gate.
Var choose(const Var& condition, const Operand& then, const Operand& otherwise);

// log(x) and log1p(x), with a slope of 0 where they are -inf.
inline Var flat_log(const Var& x) { return choose(x == 0, -infinity, log(x)); }
inline Var flat_log1p(const Var& x) { return choose(x == -1, -infinity, log1p(x)); }
// log(x^power). Unlike xlogy it has a finite slope at x = 0, and leaves no mask on what x is made from.
inline Var log_of_power(const Var& x, const Var& power) { return absorbing_multiply(power, flat_log(x)); }

// In the float dtype in which they meet. A ShapeError unless they broadcast.
Vars as_reals(const Vars& operands);

// The parameter; but where it is not valid, it and its derivative are NaN.
Var valid_if(const Var& condition, const Var& parameter);
inline Var valid_if_positive(const Var& x) { return valid_if((x > 0) & (x < infinity), x); }
inline Var valid_if_probability(const Var& p) { return valid_if((p >= 0) & (p <= 1), p); }

// Whether `count` is negative, infinite or not whole; a NaN is none of those. It was given in the dtype `original`.
Var is_no_count(const Var& count, DType original);

// The formula's value; but -inf where `outside` holds, and NaN where any of the parameters is.
Var log_density(const Var& formula, const Var& outside, const Vars& parameters);

}  // namespace tenon::distributions
