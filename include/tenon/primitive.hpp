// Ops defined outside the library.
#pragma once

#include <tenon/var.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon {

/// What defines a Primitive.
struct PrimitiveRules {
  /// The result's type. Throw to refuse the operands. It is called again once named extents are known.
  std::function<TensorType(const Vars& x)> infer;
  /// Fills y. All are contiguous, on the CPU, and valid only during the call; x must not be written.
  std::function<void(const Tensors& x, const Tensor& y)> kernel;
  /// The tangent of y, linear in dx. Operands that do not vary have zeros there.
  std::function<Var(const Vars& x, const Var& y, const Vars& dx)> rop;
  /// Optional, for a primitive whose `rop` applies it to a tangent: the cotangent of that operand, whose own value
  /// must not be used. Without it, reverse mode runs the kernel once for each element of the operand.
  std::function<Var(const Vars& x, std::size_t operand, const Var& cotangent)> transpose = {};
};

/// An op of the user's own. Reverse mode, higher derivatives and vmap follow from its rules.
class Primitive {
 public:
  /// Errors, traces and graph text call it by the name.
  Primitive(std::string name, PrimitiveRules rules);
  /// Applies it.
  Var operator()(const Vars& operands, Location = Location::current()) const;
  /// As it was given.
  const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::shared_ptr<const PrimitiveRules> rules_;
};

}  // namespace tenon
#pragma GCC visibility pop
