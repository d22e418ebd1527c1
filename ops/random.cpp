// A draw is a hash of the seed, the call, the draw's number, the enclosing steps and lanes, and the element.
// It is ordinary elementwise work, so it fuses, batches and runs backwards like any other. See also draws.hpp.
#include <tenon/random.hpp>

#include <atomic>

#include "ops/draws.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"

namespace tenon {
namespace {

constexpr int f32_digits = std::numeric_limits<float>::digits, f64_digits = std::numeric_limits<double>::digits;

// An f32 uniform is a multiple of 2^-24, so comparing with one rounds a probability up to such a multiple. Nearer to 0
// or 1 than this, that could be wrong by over a part in a thousand.
constexpr double extreme_margin = 0x1p-14;

Var random_words(const Var& key, const Shape& shape) { return hashed(key, reshaped(arange(product_of(shape)), shape)); }
Var top_bits(const Var& words, int count) { return apply_function(Fn::top_bits, {words, *Operand(count)}); }

// Whole numbers below 2^digits. Fewer digits are the leading ones of more.
Var random_digits(const Var& key, const Shape& shape, int digits) { return top_bits(random_words(key, shape), digits); }

bool is_extreme(double probability) {
  return probability > 0 && probability < 1 && std::min(probability, 1 - probability) < extreme_margin;
}

// How many of the 2^53 outcomes of a draw are true. For a probability that is not extreme, they are exactly those whose
// f32 uniform is below it, so a seed's booleans do not depend on which of the two is compared.
Var true_outcomes(const Var& probability) {
  const Var exact = as_dtype(probability, f64);
  const Var coarse = ceil(as_dtype(as_dtype(probability, f32), f64) * 0x1p24) * 0x1p-24;
  const Var chosen = where(minimum(exact, 1 - exact) < extreme_margin, exact, coarse);
  return as_dtype(ceil(chosen * 0x1p53), i64);  // The cast saturates, and makes NaN 0.
}

// The upper 64 bits of a product of unsigned words, by long multiplication of their halves.
Var upper_product(const Var& a, const Var& b) {
  const auto upper = [](const Var& word) { return top_bits(word, 32); };
  const auto lower = [](const Var& word) { return word & 0xFFFF'FFFFLL; };
  const Var first = upper(a) * lower(b) + upper(lower(a) * lower(b)), second = lower(a) * upper(b) + lower(first);
  return upper(a) * upper(b) + upper(first) + upper(second);
}

// Whether the sum of two unsigned words overflows.
Var carries(const Var& a, const Var& b) { return ((a < 0) & (b < 0)) | (((a < 0) | (b < 0)) & (a + b >= 0)); }

// `low`, once it is known to be below `high`.
Var checked_low(const Var& low, const Var& high) {
  const std::optional<double> least = uniform_value(low), bound = uniform_value(high);
  if (least && bound && *least < *bound) return low;
  if (least && bound && std::abs(*least) < 0x1p53) fail<IndexError>("the range [{}, {}) is empty", *least, *bound);
  return low + emit(CheckIndex{1, false, ", which says that low is not below high,"}, {as_dtype(low >= high, i64)});
}

}  // namespace

struct Rng::Stream {
  Var state;
  std::atomic<std::int64_t> draws = 0;

  Var next_key() { return draw_key(state, draws++); }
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
  const int digits = dtype == f32 ? f32_digits : f64_digits;
  return as_dtype(random_digits(stream().next_key(), shape, digits), dtype) * std::ldexp(1.0, -digits);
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
  const Var threshold = conformed(*probability, {dtype, shape});  // This also checks its shape.
  const std::optional<double> known = uniform_value(*probability);
  if (dtype == f64 || (known && !is_extreme(*known))) return uniform(std::move(shape), dtype) < threshold;
  return random_digits(stream().next_key(), shape, f64_digits) < true_outcomes(*probability);
}

// The whole part of width * u, where u is a fraction of 128 random bits. No two outcomes then differ in probability by
// more than a part in 2^64, whatever the width, so nothing need be rejected.
Var Rng::integer(Operand low, Operand high, Shape shape) {
  const Site site("integer", {{"low", low}, {"high", high}});
  if (is_float(low->dtype()) || is_float(high->dtype())) fail<TypeError>("the bounds must be integers");
  const Var bound = as_dtype(*high, i64), least = checked_low(as_dtype(*low, i64), bound);
  const Var width = expanded(bound - least, shape);  // It wraps, and is read as unsigned.
  const Var leading = random_words(stream().next_key(), shape), trailing = random_words(stream().next_key(), shape);
  return least + upper_product(width, leading) + carries(width * leading, upper_product(width, trailing));
}

// Among a million keys of 64 bits, there is a tie once in 4e7 draws.
Var Rng::permutation(Dim count, Location where) {
  const Site site("permutation", where);
  if (is_negated(count)) fail<ShapeError>("the count {} is negative", str(count));
  return argsort(random_words(stream().next_key(), {std::move(count)}));
}

}  // namespace tenon
