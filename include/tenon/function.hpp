// Compiling graphs and calling them.
#pragma once

#include <tenon/options.hpp>

#include <functional>
#include <variant>

#pragma GCC visibility push(default)
namespace tenon {

/// One rewrite that took place.
struct Firing {
  std::string pass, rule, before, after;
  std::string source = {};   ///< The user's line that `before` comes from: "model.cpp:31".
  std::string reason = {};   ///< Why, where there was a choice or a verdict.
  std::int64_t number = -1;  ///< Its place in the trace, from 0.
};
/// Prints its number, pass, rule, before and after.
std::ostream& operator<<(std::ostream&, const Firing&);

/// A cheap handle on a compiled graph. Calls from several threads are safe and run side by side, except that calls
/// which write a shared variable take turns with those that use it, in the order of their arrival.
class Function {
 public:
  /// Results belong to the caller: no later call changes them. A plain number feeds a scalar input.
  template <class... Args>
    requires((std::convertible_to<Args, Tensor> || Number<Args>) && ...)
  Tensors operator()(const Args&... arguments) const {
    return call({to_argument(arguments)...});
  }
  /// The same, from a list.
  Tensors operator()(const Tensors& arguments) const;
  /// Fills those tensors in `results` that borrow your memory, as `run_into` does. It reuses the others if nothing else
  /// refers to them, and otherwise replaces them. Once warm it allocates nothing, except for your own primitives and
  /// `check_finite`.
  void run(std::span<const Tensor> arguments, Tensors& results) const;
  /// Writes each result into the elements of the tensor given for it, at any strides, so a slice of a larger tensor
  /// will do. It may overlap an argument, but no other result. One that does not fit is an error, and nothing runs.
  void run_into(const Tensors& arguments, const Tensors& results) const;

  /// Every shared variable used, optimiser moments and generators too.
  Vars state() const;

  // These describe the plan for the given arguments' shapes, without running it.

  /// The optimised graph, without the elements of large constants.
  std::string text(const Tensors& arguments) const;
  /// The kernels in the order in which they run, each with its code in the kernel IR if it has any.
  std::string kernel_text(const Tensors& arguments) const;
  /// Every rewrite, in order.
  std::vector<Firing> trace(const Tensors& arguments) const;
  /// Those of a loop's body count once.
  std::int64_t kernel_count(const Tensors& arguments) const;
  /// All the memory of a call but its arguments, state and results.
  std::int64_t workspace_bytes(const Tensors& arguments) const;

 private:
  friend struct detail::Access;
  using Argument = std::variant<Tensor, std::int64_t, double>;

  template <class T>
  static Argument to_argument(const T& value) {
    if constexpr (std::floating_point<T>) {
      return static_cast<double>(value);
    } else if constexpr (std::integral<T>) {
      return static_cast<std::int64_t>(value);
    } else {
      return Tensor(value);
    }
  }
  Tensors call(std::initializer_list<Argument> arguments) const;

  std::shared_ptr<detail::Compiled> compiled_;
};

/// Planning waits for the first call with each class of sizes and strides.
Function compile(const Vars& inputs, const Vars& outputs, CompileOptions = {}, Location = Location::current());
/// For a graph without inputs.
Tensor eval(const Var& output, Location = Location::current());

}  // namespace tenon
#pragma GCC visibility pop
