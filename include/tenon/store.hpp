// A model's named variables, and their first values.
#pragma once

#include <tenon/random.hpp>

#include <filesystem>
#include <functional>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of `load_state_dict`, `load` and `load_matching`.
struct LoadOptions {
  ByName _ = {};
  bool ignore_extra = false;      ///< Passes over names that the store lacks, such as a checkpoint's optimiser state.
  std::string strip_prefix = {};  ///< Comes off the front of each name that has it: "transformer.".
  /// Then gives the store's name for each tensor, or an empty one to pass over it.
  std::function<std::string(const std::string& name)> rename = {};
  /// Whether a matrix, by the store's name for it, is given transposed. Other ranks are never transposed.
  std::function<bool(const std::string& name)> transpose = {};
};

/// What `load_matching` did, by the store's names in alphabetical order.
struct LoadReport {
  std::vector<std::string> loaded;
  std::vector<std::string> missing;     ///< In the store, but not given. They keep their values.
  std::vector<std::string> unexpected;  ///< Given, but not in the store.
  std::vector<std::string> misshapen;   ///< Given with a shape or a dtype that does not fit. They keep their values.
};
/// Prints how many were loaded, and a line for each of the others.
std::ostream& operator<<(std::ostream&, const LoadReport&);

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

  /// Adds a variable to be trained, with the value that `initial` has now, in the store's dtype. Random numbers are
  /// not drawn until they are needed, so those that a load replaces cost nothing.
  Var parameter(const std::string& name, Operand initial) const;
  /// Adds one that is saved but not trained. Only floats are cast.
  Var buffer(const std::string& name, Operand initial) const;
  /// The generator for first values.
  Rng& rng() const;
  /// That of the parameters.
  DType dtype() const;

  /// Those to be trained, each once, in the order in which they were added. Frozen ones are left out.
  Vars parameters() const;
  /// The parameters, frozen or not, and the buffers, named from this part on.
  std::map<std::string, Var> variables() const;
  /// Snapshots of those. Each shares its variable's memory until the variable changes or its own elements are used.
  NamedTensors state_dict() const;
  /// Sets them all, converting between floats. Otherwise sets none, and throws a ShapeError that lists the missing,
  /// extra and misshapen names.
  void load_state_dict(const NamedTensors&, LoadOptions = {}) const;
  /// The same from a .safetensors or .npz file. The first is read straight into the variables.
  void load(const std::filesystem::path&, const LoadOptions& = {}) const;
  /// Sets those that fit, and lists what was left. If none fits, that is a ShapeError.
  LoadReport load_matching(const NamedTensors&, const LoadOptions& = {}) const;
  LoadReport load_matching(const std::filesystem::path&, const LoadOptions& = {}) const;

  /// Takes this part's variables, or the one of this name, out of training. Graphs that are built from now on leave
  /// them as they are, and a frozen BatchNorm uses its running statistics.
  void freeze() const;
  /// Undoes that.
  void unfreeze() const;

  /// Gives a variable another name, which the layer that is made here next takes in place of a new variable. Returns
  /// this part: `Linear(store["head"].tie("weight", embedding.weight), width, count)`.
  Store tie(const std::string& name, const Var& variable) const;

 private:
  friend std::ostream& operator<<(std::ostream&, const Store&);
  struct Contents;
  Contents& contents() const;
  Var add(const std::string& name, const Var& initial, bool trained) const;
  void set_frozen(bool frozen) const;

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
