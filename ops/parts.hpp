// Small parts of large values: what counts as one, and how to write one without touching the rest.
//
// The derivative of reading a part is that part among zeros, under the transposes of the views that led to it.
// Positions can go through those views in place of the whole. For column i of a [2, 1000] matrix:
//
//     as derived    total + transpose(scatter(zeros[1000, 2], g, i))
//     as a part     scatter(total, g, [0, 1], [i, i])
#pragma once

#include "ops/build.hpp"

namespace tenon {

// ---- Costs ----

// Too large to copy or to stack at each step of a loop.
bool is_large(const Var& value);
bool is_small_share(const Var& part, const Var& whole);
// Whether to write `elements` at so many `places`, rather than pass over the whole.
bool is_worth_scattering(const Dim& places, const Dim& elements, const Shape& whole);

// ---- Parts ----

// x[:, :, subscript], with the subscript on this axis.
Var subscripted(const Var& x, int axis, const Subscript& subscript);

// What a Scatter writes, and where. With no positions it is a whole value.
struct Part {
  Var values;
  Vars positions = {};

  static Part written_by(VarSpan scatter_operands) { return {scatter_operands[1], part_of(scatter_operands, 2)}; }
  // The shape of each list of positions.
  Shape places() const { return positions.empty() ? Shape() : positions[0].shape(); }
  bool is_worth_scattering_into(const Shape& whole) const;
  Var scattered_into(const Var& base, bool adds) const;
  // The same elements, once the whole has been transposed.
  Part transposed(const AxisList& order) const;
};

// start, start + step, ... along one axis of a shape.
Var positions_from(const Dim& start, std::int64_t step, const Shape& shape, int axis);
// True only if no two places can be the same, as those of a slice cannot.
bool are_distinct(const Vars& positions);

// How many parts among zeros `value` is the sum of. 0 if it is anything else, or if there are over a few dozen.
int count_parts(const Var& value);
// Those parts, if each is worth scattering. Otherwise none.
std::vector<Part> small_parts_of(const Var& value);
// base + value as scatters into `base`. Empty unless `value` is made of small parts.
Var with_parts_added(Var base, const Var& value);

}  // namespace tenon
