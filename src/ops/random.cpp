// A draw is a hash of the seed, the call, the draw's number, the enclosing steps and lanes, and the element.
// It is ordinary elementwise work, so it fuses, batches and runs backwards like any other.
#include <tenon/random.hpp>

#include <atomic>

#include "ops/primitives/elementwise.hpp"
#include "ops/tracing.hpp"

namespace tenon {

struct Rng::Stream {
  Var state;
  std::atomic<std::int64_t> draws = 0;
};

Rng::Rng(std::uint64_t seed, std::string name, Location where) : stream_(std::make_shared<Stream>()) {
  const Site site("Rng", where);
  stream_->state = make_shared_variable(Tensor::from<std::uint64_t>({seed, 0}, {2}), std::move(name), true);
}

Rng::Stream& Rng::stream() const {
  if (!stream_) fail<GraphError>("the Rng is empty: it was moved from");
  return *stream_;
}

Var Rng::state() const { return stream().state; }

Var Rng::uniform(Shape shape, DType dtype, Location where) {
  const Site site("uniform", where);
  if (!is_float(dtype)) fail<TypeError>("random numbers are f32 or f64, not {}", name_of(dtype));
  const Var elements = reshaped(arange(product_of(shape)), shape);
  Var bits = state()[0];
  const Vars counters = joined(Vars{state()[1], *Operand(stream().draws++)}, DrawIndex::enclosing());
  for (const Var& counter : joined(counters, {elements})) bits = apply_function(Fn::threefry, {bits, counter});
  const int digits = dtype == f32 ? std::numeric_limits<float>::digits : std::numeric_limits<double>::digits;
  return as_dtype(apply_function(Fn::top_bits, {bits, *Operand(digits)}), dtype) * std::ldexp(1.0, -digits);
}

// Box and Muller's method.
Var Rng::normal(Shape shape, DType dtype, Location where) {
  const Site site("normal", where);
  const Var radius = sqrt(-2 * log1p(-uniform(shape, dtype)));
  return radius * cos(2 * std::numbers::pi * uniform(shape, dtype));
}

Var Rng::bernoulli(Operand probability, Shape shape) {
  const Site site("bernoulli", {{"probability", probability}});
  const DType dtype = as_float(hardened(*probability)).dtype();
  const Var threshold = conformed(*probability, {dtype, shape});
  return uniform(std::move(shape), dtype) < threshold;
}

}  // namespace tenon
