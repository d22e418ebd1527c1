// Random numbers.
#pragma once

#include <tenon/var.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Counter-based: each draw is independent, and is new at every call, loop step and vmap lane. A seed gives the same
/// uniform bits on any device. Functions advance the state; copies share it.
class Rng {
 public:
  /// The name is that of its state, in checkpoints.
  explicit Rng(std::uint64_t seed, std::string name = {}, Location = Location::current());

  /// The shared variable that holds the seed and the count of calls.
  Var state() const;
  /// In [0, 1).
  Var uniform(Shape, DType = f32, Location = Location::current());
  /// With mean 0 and variance 1.
  Var normal(Shape, DType = f32, Location = Location::current());
  /// Booleans, each true with the given probability, which is broadcast to the shape. The smallest above 0 is 2^-53.
  Var bernoulli(Operand probability, Shape);
  /// i64 in [low, high), all equally likely. The bounds are broadcast to the shape. An empty range is an IndexError.
  Var integer(Operand low, Operand high, Shape);
  /// The i64 numbers 0 to count - 1, in a random order.
  Var permutation(Dim count, Location = Location::current());
  /// i64 classes, with the probabilities softmax(logits). The logits' other axes are broadcast to the shape. A row
  /// that holds NaN or +inf, or only -inf, gives the number of classes, which is no valid index.
  Var categorical(Operand logits, Shape);

  // These four have derivatives with respect to their parameters, which are broadcast to the shape. A parameter that is
  // not positive and finite gives NaN. Without a dtype they take the parameters', which is f32 for plain numbers.

  /// With a scale of 1, so its mean is the concentration, which is also known as its shape.
  Var gamma(Operand concentration, Shape, std::optional<DType> = {});
  /// The logarithm of such a draw. It stays accurate where a small concentration makes the draw itself 0.
  Var log_of_gamma(Operand concentration, Shape, std::optional<DType> = {});
  /// In [0, 1], with mean a / (a + b).
  Var beta(Operand a, Operand b, Shape, std::optional<DType> = {});
  /// Vectors of probabilities. The shape counts them, so the result has the concentration's last axis as well.
  Var dirichlet(Operand concentration, Shape, std::optional<DType> = {});

 private:
  struct Stream;
  Stream& stream() const;
  std::shared_ptr<Stream> stream_;
};

}  // namespace tenon
#pragma GCC visibility pop
