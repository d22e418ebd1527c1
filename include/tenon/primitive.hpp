// Ops defined outside the library.
#pragma once

#include <tenon/var.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon {

/// What defines a Primitive. It needs `infer`, `kernel`, and `rop` or `adjoint` or both.
struct PrimitiveRules {
  /// The result's type. Throw to refuse the operands. It is called again once named extents are known.
  std::function<TensorType(const Vars& x)> infer;
  /// Fills y. All are contiguous, on the CPU, and valid only during the call; x must not be written.
  std::function<void(const Tensors& x, const Tensor& y)> kernel;
  /// The tangent of y, linear in dx. Operands that do not vary have zeros there.
  std::function<Var(const Vars& x, const Var& y, const Vars& dx)> rop = {};
  /// Optional, for a primitive whose `rop` applies it to a tangent: the cotangent of that operand, whose own value
  /// must not be used. Without it or `adjoint`, reverse mode runs the kernel once for each element of the operand.
  std::function<Var(const Vars& x, std::size_t operand, const Var& cotangent)> transpose = {};
  /// The kernel of reverse mode. From the cotangent of y it fills those of x, which start as zeros.
  std::function<void(const Tensors& x, const Tensor& y, const Tensor& y_cotangent, const Tensors& x_cotangents)>
      adjoint = {};
};

/// The same rules, with a list of results. Only `infer` and `kernel` are needed: with no more, it has no derivative.
struct MultiPrimitiveRules {
  std::function<std::vector<TensorType>(const Vars& x)> infer;
  std::function<void(const Tensors& x, const Tensors& y)> kernel;
  std::function<Vars(const Vars& x, const Vars& y, const Vars& dx)> rop = {};
  std::function<Var(const Vars& x, std::size_t operand, const Vars& cotangents)> transpose = {};
  std::function<void(const Tensors& x, const Tensors& y, const Tensors& y_cotangents, const Tensors& x_cotangents)>
      adjoint = {};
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
  friend struct detail::Access;
  friend class MultiPrimitive;
  Primitive() = default;

  std::string name_;
  std::shared_ptr<const MultiPrimitiveRules> rules_;
};

/// A Primitive with any number of results.
class MultiPrimitive {
 public:
  MultiPrimitive(std::string name, MultiPrimitiveRules rules);
  /// Applies it.
  Vars operator()(const Vars& operands, Location = Location::current()) const;
  /// As it was given.
  const std::string& name() const { return primitive_.name(); }
  /// For the list of primitives that a stored graph may use.
  operator const Primitive&() const { return primitive_; }

 private:
  Primitive primitive_;
};

}  // namespace tenon
#pragma GCC visibility pop
