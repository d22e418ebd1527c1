// The terms that the gamma and count families are made of, in forms that keep their digits at large counts.
//
// In  k log(rate) - rate - lgamma(k + 1)  the three parts grow as k log k, while their sum near the mode is only about
// -log(2 pi k) / 2. At k = 1e6 no digit is left in f32. Putting Stirling's series for lgamma cancels the large parts on
// paper. With r = rate / k, what remains is
//
//     k (log r - (r - 1))  -  log(2 pi k) / 2  -  stirling_remainder(k)
//
// whose error is no more than a rounding of the rate would cause. This is known as Loader's saddle-point form.
//
// The other families follow, since independent Poisson counts are binomial or multinomial once their total is given,
// and independent gamma variables are beta or Dirichlet in the same way.
#pragma once

#include "ops/build.hpp"

namespace tenon::distributions {

// Whether Stirling's series is exact there, in f64.
inline Var is_large(const Var& x) { return x >= 10; }
// lgamma(x + 1) - (x log x - x + log(2 pi x) / 2), for a large x.
Var stirling_remainder(const Var& x);

// log(rate^count exp(-rate) / count!). The count need not be whole.
Var poisson_term(const Var& count, const Var& rate);
// The same, at a rate of exposure * exp(log_rate), which may be too small for a float. An empty exposure is 1.
Var poisson_term_of_log(const Var& count, const Var& log_rate, const Var& exposure = {});
// The same, at a rate equal to the count.
Var poisson_peak(const Var& count);

// The log-density of the gamma distribution, within its support.
Var gamma_term(const Var& x, const Var& shape, const Var& rate);

}  // namespace tenon::distributions
