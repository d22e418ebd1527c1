// The built-in rule sets.
#pragma once

#include "graph/rewrite.hpp"

namespace tenon {

// Work on constants, and ops that only matter to derivatives.
const Rewrites& folding_rules();
// Terms and operands that only later derivatives need. They go even where nothing else is optimised.
const Rewrites& vanishing_rules();
// Derivatives use these too.
const Rewrites& stabilising_rules();
const Rewrites& algebra_rules();
// Views that change nothing, or that follow one another.
const Rewrites& view_rules();
// Contractions in other spellings.
const Rewrites& contraction_rules();
// Contractions that gather or scatter.
const Rewrites& grouping_rules();
// Scatters and blocks among zeros that are then added to something.
const Rewrites& sparse_rules();
// Small parts that those rules left, on any axis.
const Rewrites& block_rules();
// Gathers and scatters of one element for each row.
const Rewrites& label_rules();
// Views that stand between work that could fuse.
const Rewrites& view_sinking_rules();
// Solves and determinants of large matrices, which can then share a factorisation.
const Rewrites& factorising_rules();
// To the forms that kernels take.
const Rewrites& lowering_rules();

inline Rewrite exact(std::string name, const Var& from, const Var& to) {
  return pattern(std::move(name), Accuracy::exact, from, to);
}
inline Rewrite rounding(std::string name, const Var& from, const Var& to) {
  return pattern(std::move(name), Accuracy::rounding, from, to);
}
inline Rewrite stabilising(std::string name, const Var& from, const Var& to) {
  return pattern(std::move(name), Accuracy::stabilising, from, to);
}

}  // namespace tenon
