// The functions that follow polynomials.inc, and keep its promises. They find rounding errors exactly, so the compiler
// must not contract their products and sums.
//
// Some have rare cases, such as the sine of 1e30, that would slow every other argument. They end in
// `target::or_rare_case`, which tests a mask and calls rare_cases.inc only if a lane needs it. Machine code makes
// the same call, so rare cases are only ever compiled, and may use loops and tables.
// clang-format off
#include "backends/cpu/math/exact_arithmetic.inc"
#include "backends/cpu/math/trigonometry.inc"
#include "backends/cpu/math/powers.inc"
#include "backends/cpu/math/gamma.inc"
#include "backends/cpu/math/inverse_hyperbolic.inc"
#include "backends/cpu/math/normal.inc"
#include "backends/cpu/math/remainders.inc"
// clang-format on
