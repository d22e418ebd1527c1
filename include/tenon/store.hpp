// A model's named variables, and their first values.
#pragma once

#include <tenon/random.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of `load_state_dict`.
struct LoadOptions {
  ByName _ = {};
  bool ignore_extra = false;  ///< Passes over names that the store lacks, such as a checkpoint's optimiser state.
};

class Store;
// Declared ahead of the class, since GCC does not export a function that is first declared as a friend.
/// Prints a table of names, types and sizes, with totals.
std::ostream& operator<<(std::ostream&, const Store&);

/// A handle on a model's shared variables, or on those of one part of it. Copies and parts see the same variables.
class Store {
 public:
  /// The seed decides the first values that layers draw. Parameters have the dtype, which is f32 or f64.
  explicit Store(std::uint64_t seed = 0, DType dtype = f32);

  /// The part whose names start with `name` and a dot: `store["blocks"][0]` holds "blocks.0.weight".
  Store operator[](const std::string& name) const;
  template <Integer T>
  Store operator[](T number) const {
    return (*this)[std::to_string(number)];
  }

  /// Adds a variable to be trained. `initial` is evaluated now, and cast to the store's dtype.
  Var parameter(const std::string& name, Operand initial) const;
  /// Adds one that is saved but not trained. Only floats are cast.
  Var buffer(const std::string& name, Operand initial) const;
  /// The generator for first values.
  Rng& rng() const;
  /// That of the parameters.
  DType dtype() const;

  /// Those to be trained, in the order in which they were added.
  Vars parameters() const;
  /// Snapshots of the parameters and buffers, named from this part on.
  NamedTensors state_dict() const;
  /// Sets them all, converting between floats. Otherwise sets none, and throws a ShapeError that lists the missing,
  /// extra and misshapen names.
  void load_state_dict(const NamedTensors&, LoadOptions = {}) const;

 private:
  friend std::ostream& operator<<(std::ostream&, const Store&);
  struct Contents;
  Contents& contents() const;
  Var add(const std::string& name, const Var& initial, bool trained) const;

  std::shared_ptr<Contents> contents_;
  std::string prefix_;
};

// First values for a weight of [out, in, taps...]. A `gain` multiplies them.

/// Variance 2 / (fan in + fan out).
Var xavier_uniform(Rng&, const Shape&, double gain = 1, Location = Location::current());
Var xavier_normal(Rng&, const Shape&, double gain = 1, Location = Location::current());
/// Variance 2 / fan in, which suits relu.
Var kaiming_uniform(Rng&, const Shape&, double gain = 1, Location = Location::current());
Var kaiming_normal(Rng&, const Shape&, double gain = 1, Location = Location::current());
/// Orthonormal rows, or columns if those are fewer, on the last two axes. Leading axes count separate matrices.
Var orthogonal(Rng&, const Shape&, double gain = 1, Location = Location::current());

}  // namespace tenon::nn
#pragma GCC visibility pop
