// The primitives without operands.
#pragma once

#include "graph/emit.hpp"
#include "graph/variable.hpp"

namespace tenon {

// An argument of a function, or a parameter of a body.
struct Input {
  static constexpr bool differentiated = false;
  std::string label;
  DType dtype;
  Shape shape;

  static std::string_view name() { return "input"; }
  static Traits traits() { return {.opaque = true}; }
  Fields fields() { return {{"dtype", &dtype}, {"shape", &shape}}; }
  const void* identity() const { return this; }
  Type infer(const Vars&) const { return {dtype, shape}; }
  [[noreturn]] void reference(const Tensors&, const Tensor&) const;
  static void check(const Form& form) { form.operands(0); }
};

struct Shared {
  static constexpr bool differentiated = false;
  std::shared_ptr<Variable> variable;

  static std::string_view name() { return "shared"; }
  static Traits traits() { return {.opaque = true}; }
  const void* identity() const { return variable.get(); }
  Type infer(const Vars&) const { return variable->type; }
  void reference(const Tensors&, const Tensor& y) const;
  static void check(const Form& form) { form.operands(0); }
};

struct Constant {
  static constexpr bool differentiated = false;
  Tensor value;  // Dense, on the CPU, and never written.

  static std::string_view name() { return "constant"; }
  Fields fields() { return {{"value", &value}}; }
  Type infer(const Vars&) const { return {value.dtype(), value.shape()}; }
  void reference(const Tensors&, const Tensor& y) const;
  static void check(const Form& form) { form.operands(0); }
};

// One number in every element. It takes no memory, whatever its shape.
struct Full {
  static constexpr bool differentiated = false;
  Scalar value;
  DType dtype;
  Shape shape;

  static std::string_view name() { return "full"; }
  Fields fields() { return {{"value", &value}, {"dtype", &dtype}, {"shape", &shape}}; }
  Type infer(const Vars&) const { return {dtype, shape}; }
  void reference(const Tensors&, const Tensor& y) const;
  static void check(const Form& form) { form.operands(0); }

  // The value as a tensor of rank 0. Its extents must be bound.
  Tensor element() const;
};

Var placeholder(const Type& type, std::string label = {});
// One for each value that is set, of its type and under its name.
Vars placeholders_for(const Vars& values);
Var make_shared_variable(const Tensor& initial, std::string name, bool generator);
// A GraphError if it is not a shared variable.
Variable& variable_of(const Var& var);
// The value is converted to the dtype.
Var full(const Scalar& value, const Type& type, Typing typing = Typing::by_default);
Scalar scalar_of(const Tensor& one_element);
// The number in every element of `var`, if it is a Full and that is known.
std::optional<double> uniform_value(const Var& var);
bool is_number(const Var& var);
// False if it holds a name or a size.
bool is_known(const Scalar& value);

}  // namespace tenon
