// A shortcut past the coloured products, for stencils and chains.
//
// Products spend most of their work on the zeros of their seeds. But while a tangent is only moved and scaled, it is a
// sum of a few diagonals: values in which each element is a coefficient times one known variable. For y = x[1:] *
// x[:-1]:
//
//                       coefficients    variables
//     v[1:] * x[:-1]    x[:-1]          1 2
//     x[1:] * v[:-1]    x[1:]           0 1
//
// Each op of the linear graph runs on each diagonal alone: on its coefficients as a graph, and on its variables as a
// sketch. The coefficients that come out are the entries. They start as ones, so most of that work simplifies away.
#pragma once

#include "autodiff/sparsity/sketch.hpp"
#include "core/function_ref.hpp"

namespace tenon::sparsity {

struct DiagonalSearch {
  const Body& linear;
  const Pattern& wanted;
  bool is_symmetric;     // Then an entry above the diagonal is read from its mirror image.
  std::size_t products;  // How many it would otherwise take.
  // Turns values of the graph into the ones whose constants may be trusted.
  FunctionRef<Vars(const Vars&)> for_any_point;
};
// Nothing if an op adds up different variables of one diagonal, or if the products would be less work.
std::optional<Var> entries_from_diagonals(const DiagonalSearch& search);

}  // namespace tenon::sparsity
