// Masks: boolean graphs that say which elements of a value may be other than zero.
//
// A mask has its value's rank, with extent 1 on each axis along which it does not vary. The empty Var is true
// everywhere. These functions give that wherever they can prove it, since it costs nothing at run time. A mask that is
// true too often is safe: at worst it lets a NaN through.
#pragma once

#include "ops/primitives/contraction.hpp"

namespace tenon::masks {

// False everywhere, or true everywhere, as a node.
Var none(int rank);
Var spelled_out(const Var& mask, int rank);
// In a shape that it broadcasts to. Numbers stay numbers, so that other masks can recognise them.
Var stretched(const Var& mask, const Shape& shape);
// The mask that a condition stands for.
Var of_condition(const Var& condition);

Var both(const Var& a, const Var& b);
Var either(const Var& a, const Var& b);
// Only of an exact mask, as that of a condition is.
Var opposite(const Var& condition, int rank);

inline bool varies_along(const Var& mask, int axis) { return is_set(mask) && mask.dim(axis) != 1; }
// True for a line along these axes if any of its elements is.
Var any_along(const Var& mask, const AxisList& axes);
// The mask of a value with other labels: `any` along those that it lacks, and constant along those that it adds.
Var relabelled(const Var& mask, const Labels& from, const Labels& to);
Var reshaped(const Var& mask, const Shape& from, const Shape& to);

// The value where the mask holds, and 0 elsewhere.
Var applied(const Var& mask, const Var& value);

}  // namespace tenon::masks
