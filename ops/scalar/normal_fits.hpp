// The two fits that every back end makes the normal distribution's functions from. Each comes close to minimax.
#pragma once

#include <array>

namespace tenon::scalar::normal {

// Of two polynomials, with their constant terms first.
template <class T, std::size_t Over, std::size_t Under>
struct Quotient {
  std::array<T, Over> over;
  std::array<T, Under> under;
};

inline constexpr double sqrt_two_pi = 2.5066282746310007, peak_density = 0.3989422804014327;

// A standard normal variable that is over t >= 0 exceeds t, on average, by an amount that falls like 1 / t:
//
//     excess(t) = 2 * peak_density / (1 + t * over(t) / under(t))
//
// The density at t is (t + excess(t)) times the tail beyond t. That gives the tail, its logarithm and their slopes,
// and nothing cancels or underflows on the way.
template <class T>
constexpr auto excess_fit() {
  if constexpr (sizeof(T) == 4) {
    return Quotient<T, 6, 6>{{0.45542946F, 0.47063115F, 0.23179497F, 0.06685832F, 0.011390259F, 0.0009797267F},
                             {1.0F, 0.8779262F, 0.3856803F, 0.101158984F, 0.015814524F, 0.0012279053F}};
  } else {
    return Quotient<T, 11, 11>{{0.4554295765126384, 0.7265814114808354, 0.5726061631264274, 0.289948841412674,
                                0.10380122204802682, 0.027375925602917024, 0.005387004118077927, 0.0007831794855498807,
                                8.09959158949023e-05, 5.439425961533194e-06, 1.839696205642204e-07},
                               {1.0, 1.4399264310140134, 1.0466352569473516, 0.49569156225248007, 0.1676322785756129,
                                0.042066924094809555, 0.007918199852980876, 0.0011051700058329254,
                                0.00010995859454429743, 7.106288260694623e-06, 2.305717262897058e-07}};
  }
}
// Beyond this the excess is lost beside t, and further out the polynomials would overflow.
template <class T>
constexpr T excess_limit = static_cast<T>(sizeof(T) == 4 ? 1e5 : 1e9);

// The z at which erfc(z) = exp(-w) starts as a multiple of w, and ends close to sqrt(w). For any w that a float gives,
//
//     z = w / (s + inverse_offset + v * over(v) / under(v))
//
// where s = sqrt(w + inverse_start^2) and v = s - inverse_start.
template <class T>
constexpr auto inverse_fit() {
  if constexpr (sizeof(T) == 4) {
    return Quotient<T, 5, 6>{{-0.15371554F, -0.3243195F, -0.22270714F, -0.042431656F, -0.0015201987F},
                             {1.0F, 2.8325546F, 2.8088667F, 1.0600262F, 0.13659762F, 0.004073622F}};
  } else {
    return Quotient<T, 12, 13>{
        {-0.15371562467835354, -0.7584527884504654, -1.5848400698780807, -1.803992576675223, -1.2102003353984574,
         -0.4900884336641234, -0.1198365250934475, -0.016723222689563274, -0.0012042020859412191,
         -3.952648462702174e-05, -4.930108275921976e-07, -1.5743483555964287e-09},
        {1.0, 5.65683074545929, 13.711232333108901, 18.45888587043284, 15.060160095452623, 7.701144325796833,
         2.494621728543715, 0.5025160457765615, 0.059426195172012815, 0.0037673784116812794, 0.00011331645369069535,
         1.3401044499595802e-06, 4.167579999754585e-09}};
  }
}
inline constexpr double inverse_start = 0.75, inverse_offset = 0.37837916709551257;

}  // namespace tenon::scalar::normal
