// The interface of a primitive. Primitives are written as plain structs: see emit.hpp.
#pragma once

#include <tenon/var.hpp>

#include <atomic>
#include <span>
#include <variant>

#include "graph/view.hpp"

namespace tenon {

using detail::Node;
using Type = TensorType;
using Types = std::vector<Type>;
using VarSpan = std::span<const Var>;

// A closed graph: its results depend on no input or shared variable but its parameters.
struct Body {
  Vars parameters, results;
};

// A Dim holds any integer, known or not.
using Scalar = std::variant<Dim, double>;

// A member of a primitive. Equality, hashing, printing and the binding of extents all follow from these.
struct Field {
  std::string_view name;
  std::variant<bool*, int*, double*, DType*, std::vector<int>*, Extents*, Dim*, Shape*, Scalar*, Tensor*, Body*> value;
};
using Fields = std::vector<Field>;

// The graph transformations, handed down to primitives that have bodies. An empty Var stands for zero.
struct Transforms {
  Vars (*jvp)(const Vars& outputs, const Vars& wrt, const Vars& tangents);
  Vars (*transpose)(const Vars& outputs, const Vars& cotangents, const Vars& linear_inputs);
  // A value is batched if it has gained a leading axis. Some outputs may not have.
  Vars (*batch)(const Vars& outputs, const Vars& inputs, const Vars& arguments, const Dim& lanes);
};

// What an R-op is given. At least one tangent is set.
struct Jvp {
  const Vars& x;
  const Vars& y;
  const Vars& dx;
  const Transforms& transforms;
};

// What a transpose is given. Of a linear operand only the type may be used. At least one cotangent is set.
struct Transposing {
  const Vars& x;
  const std::vector<bool>& linear;
  const Vars& cotangents;
  const Transforms& transforms;
};

// What a batching rule is given. At least one operand has gained a leading axis of `lanes`.
struct Batching {
  const Vars& x;
  const std::vector<bool>& batched;
  const Dim& lanes;
  const Transforms& transforms;
};

// What a mask rule is given. See ops/masks.hpp.
struct Masking {
  const Vars& x;
  const Vars& masks;   // One for each operand.
  const Shape& shape;  // Of the result.
};

// What an op does with the kink of abs or of a norm. See autodiff/kinks.hpp.
enum class KinkRole : std::uint8_t {
  none,    // The kink is followed only if the op is elementwise.
  kink,    // It makes one: its square is `total_of` the squares of its operand.
  corner,  // It is elementwise, with a slope that jumps.
  moves,   // Each element of its result is one of an operand's.
};

class Evaluator;                   // evaluator.hpp
class Form;                        // form.hpp
struct Guarding;                   // ops/guarding.hpp
class HazardSearch;                // ops/hazards.hpp
enum class Hazard : std::uint8_t;  // Likewise.
enum class Sign : std::uint8_t;    // Likewise.

// What an op is given to spell itself out in scalars: see ops/unrolling.hpp.
class Unrolling;

// See `Op::operand_axes`.
inline constexpr int shared_axis = -1;

struct Traits {
  bool elementwise = false;  // Operands and result have one shape, and each element stands alone.
  bool commutative = false;
  bool view = false;      // Moves no data, given strides that allow it.
  bool opaque = false;    // The optimiser may not run it: it is the caller's data, the user's code, or a body.
  bool is_users = false;  // Text quotes its name, which may be that of a built-in op.
  bool can_fail = false;  // Running it may throw, so it must stay in its branch or loop.
  bool cheap = false;     // Elementwise arithmetic that costs less to repeat than to store.
  bool picks = false;     // Each element of the result is one of the first operand's, whatever their values.
  bool ranks = false;     // It gives the positions of the greatest or least values, and never passes over a NaN.
  // An operand's infinity shows in the result. Views and elementwise ops need not say so.
  bool keeps_infinities = false;
  bool has_poles = false;     // It, or its derivative, can be NaN or infinite at ordinary operands.
  bool reads_result = false;  // Its R-op uses the result's value, and not the op that made it.
};

class Op {
 public:
  Op() = default;
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  virtual Types infer(const Vars& x) const = 0;
  // A GraphError unless the operands and fields have the form that `infer` takes on trust. By default, one operand.
  virtual void check(const Form& form) const = 0;
  // What `infer` could not settle for want of numbers: it accepts any that make none of these negative.
  virtual Shape conditions(const Node& node) const = 0;
  // Slow and obvious: the oracle for kernels, and the evaluator of constants. `y` is dense and allocated.
  // An op that has bodies runs them on the evaluator.
  virtual void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const = 0;
  void reference(const Tensors& x, const Tensors& y) const;

  // ---- Derivatives and batching ----

  virtual Vars jvp(const Jvp& given) const = 0;
  // A cotangent for each linear operand. A GraphError unless the op is linear in them.
  virtual Vars transpose(const Transposing& given) const = 0;
  virtual Vars batch(const Batching& given) const = 0;
  // Where the result may be other than zero, for an op that only moves and adds up elements. By default, everywhere.
  virtual Var mask_of_result(const Masking& given) const = 0;
  // For an op that multiplies a tangent by another operand: keeps that factor's NaN from the tangent's zeros.
  virtual void guard(Guarding& given) const = 0;
  // How likely the result is not to be finite, and its sign. Nothing, to leave those to the traits.
  virtual std::optional<Hazard> hazard(HazardSearch& search, VarSpan x) const = 0;
  virtual std::optional<Sign> sign_of_result(HazardSearch& search, VarSpan x) const = 0;
  // By default, views move kinks.
  virtual KinkRole kink_role(const Node& node) const = 0;
  // For an op that makes a kink and reduces: how it adds up terms of its operand's shape.
  virtual Var total_of(const Var& terms) const = 0;

  // ---- Planning, where extents are numbers or hold sizes ----

  // A multiply-add is two, and any other scalar function one. By default only elementwise ops have any.
  virtual double flops(const Node& node) const = 0;
  // How many elements of an operand it reads, if not all.
  virtual std::optional<double> elements_read(const Node& node, std::size_t operand) const = 0;
  // The axes of its only operand along which it combines elements. It can run on any block of the others, so row
  // fusion may take it. By default none, which keeps it out.
  virtual std::vector<int> reduced_axes() const = 0;
  // If each position along an axis of its result needs only that position of its operands: which of their axes that
  // is, or `shared_axis` for an operand that every position reads whole. By default, the same axis of all, if the op is
  // elementwise or reduces other axes. Lane fusion may take such an op.
  virtual std::optional<std::vector<int>> operand_axes(const Node& node, int axis) const = 0;
  virtual std::optional<View> view(const View& x, const Shape& x_shape) const = 0;
  // Computes each element of the results from single elements of the operands. False if the op cannot.
  virtual bool unroll(Unrolling& given) const = 0;

  // A copy, whose fields may be changed until a node holds it.
  virtual std::shared_ptr<Op> clone() const = 0;

  const Fields& fields() const { return fields_; }
  const Traits& traits() const { return traits_; }
  // Of a composite: see ops/composites/composite.hpp. Null for a primitive.
  const Body* definition() const { return definition_; }
  bool equals(const Op& other) const;
  std::size_t hash() const;

  // The struct that this op was made from, if that is a T.
  template <class T>
  const T* as() const {
    return kind_ == &kind_of<T> ? static_cast<const T*>(primitive_) : nullptr;
  }
  template <class... Ts>
  bool is() const {
    return ((as<Ts>() != nullptr) || ...);
  }

 private:
  template <class T>
  friend class OpOf;
  template <class T>
  static inline char kind_of = 0;  // Only its address matters.

  const char* kind_ = nullptr;
  const void* primitive_ = nullptr;
  const void* identity_ = nullptr;  // What sets apart ops whose fields are equal.
  const Body* definition_ = nullptr;
  Fields fields_;
  Traits traits_;
  mutable std::atomic<std::size_t> hash_ = 0;  // Once asked for.
};
using OpPtr = std::shared_ptr<const Op>;

}  // namespace tenon
