// Rotary embeddings. Each pair of features (a, b) at position p turns by the angle t = p * frequency:
//
//     (a cos t - b sin t,  b cos t + a sin t)
//
// So the product of a query and a key depends on their positions only by how far apart those are.
#include "learning/nn/parts.hpp"
#include "ops/primitives/markers.hpp"

namespace tenon::nn {
namespace {

// In f64, with an axis for each of x's but its last.
Var positions_for(const Var& x, const RotaryOptions& options) {
  const Shape rows = part_of(x.shape(), 0, x.shape().size() - 1), flat(rows.size(), 1);
  const Var given = options.positions ? *options.positions : arange(rows.back());
  Shape shape = given.shape();
  if (given.rank() == 1) shape = with_item(flat, x.rank() - 2, given.dim(0));
  if (given.rank() == 2 && x.rank() > 3)
    shape = with_item(with_item(flat, 0, given.dim(0)), x.rank() - 2, given.dim(1));
  if (given.rank() == 0 || shape.size() != rows.size())
    fail<ShapeError>("the positions must be [length], [batch, length] or of rank {}, but are {}", rows.size(),
                     str(given.shape()));
  const Var& offset = *options.offset;
  if (offset.rank() > (x.rank() > 2 ? 1 : 0))
    fail<ShapeError>("the offset must be a scalar or [batch], but is {}", str(offset.shape()));
  const Var shift = offset.rank() == 0 ? offset : reshaped(offset, with_item(flat, 0, offset.dim(0)));
  Var positions = reshaped(cast(given, f64), shape) + cast(shift, f64);
  for (int axis = 0; axis < positions.rank(); ++axis)
    if (positions.dim(axis) != 1 && positions.dim(axis) != x.dim(axis))
      fail<ShapeError>("positions of {} do not fit rows of {}", str(positions.shape()), str(rows));
  return positions;
}

Var frequencies_for(const Dim& pairs, const RotaryOptions& options) {
  if (!options.frequencies) {
    if (!(options.base > 0)) fail<Error>("the base must be positive, but is {}", options.base);
    return pow(options.base, -arange(pairs, f64) / pairs);
  }
  if (options.frequencies->shape() != Shape{pairs})
    fail<ShapeError>("there must be {} frequencies, but they are {}", str(pairs), str(options.frequencies->shape()));
  return cast(*options.frequencies, f64);
}

Var halves_turned(const Var& x, const Var& cosine, const Var& sine) {
  const Var halves = reshape(x, joined(part_of(x.shape(), 0, x.shape().size() - 1), {2, cosine.dim(-1)}));
  const Var a = halves[{ellipsis, 0, Slice{}}], b = halves[{ellipsis, 1, Slice{}}];
  return reshape(stack({a * cosine - b * sine, b * cosine + a * sine}, -2), x.shape());
}

// Whole rows are shifted, since work on an axis of 2 is slow to plan and to run.
Var neighbours_turned(const Var& x, const Var& cosine, const Var& sine) {
  const int last = x.rank() - 1;
  const auto for_both = [&](const Var& table) {
    return reshape(repeat(table, 2, last), with_item(table.shape(), last, x.dim(last)));
  };
  const Var is_first = gate(mod(arange(x.dim(last)), 2) == 0);
  const Var partner = where(is_first, -shifted(x, last, true, 0.0), shifted(x, last, false, 0.0));
  return x * for_both(cosine) + partner * for_both(sine);
}

}  // namespace

Var rotary_embedding(Operand input, const RotaryOptions& options) {
  const Site site("rotary_embedding", input);
  const Var x = hardened(as_float(*input));
  if (x.rank() < 2) fail<ShapeError>("it needs [..., length, features]");
  const Dim features = x.dim(-1), width = options.width == 0 ? features : Dim(options.width), pairs = width / 2;
  if (options.width < 0 || options.width > features.known().value_or(options.width))
    fail<ShapeError>("{} of {} features cannot be turned", options.width, str(features));
  if (width.known().value_or(0) % 2 != 0)
    fail<ShapeError>("features turn in pairs, but there are {} to turn", str(width));

  // In f32, the angle at position 100,000 would be off by up to 0.004.
  const Var angles = expand_dims(positions_for(x, options), -1) * frequencies_for(pairs, options);
  const Var cosine = promoted_to(cos(angles), {x.dtype(), angles.shape()});
  const Var sine = promoted_to(sin(angles), {x.dtype(), angles.shape()});

  const int last = x.rank() - 1;
  const Var turned =
      (options.interleaved ? neighbours_turned : halves_turned)(narrowed(x, last, 0, width), cosine, sine);
  return width == features ? turned : concatenate({turned, narrowed(x, last, width, features - width)}, -1);
}

}  // namespace tenon::nn
