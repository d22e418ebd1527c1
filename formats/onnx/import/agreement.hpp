// Making extents agree. ONNX compares them only when a model runs, so a model may add [n] to [m], or [batch] to [8].
// Tenon compares them as the graph is built. Where an op shows that a name must equal something else, the import
// starts again with that in the name's place, and a call that breaks the equation is refused at its arguments.
#pragma once

#include "ops/build.hpp"

namespace tenon::onnx {

// Thrown to start again.
struct NameResolved : std::exception {
  NameResolved(std::string resolved, Dim value) : name(std::move(resolved)), meaning(std::move(value)) {}
  std::string name;
  Dim meaning;
};

// Throws NameResolved if that would make them equal. Otherwise any mismatch is left for Tenon's op to report.
void equate(const Dim& a, const Dim& b);
// `x`, with this extent on the axis if it can have it.
Var agreeing(const Var& x, int axis, const Dim& extent);
// The same on every axis, if the ranks are equal.
Var agreeing(Var x, const Shape& shape);
// Equates those extents that broadcasting will need to be equal.
void prepare_broadcast(const Shape& a, const Shape& b);
// These follow ONNX's Concat, Split and MatMul.
Var concatenated(Vars parts, int axis);
Vars split_into(const Var& x, int axis, const Shape& lengths);
Var multiplied(const Var& a, const Var& b);

}  // namespace tenon::onnx
