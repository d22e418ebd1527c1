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

 private:
  struct Stream;
  Stream& stream() const;
  std::shared_ptr<Stream> stream_;
};

}  // namespace tenon
#pragma GCC visibility pop
