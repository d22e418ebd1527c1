// The interface of a primitive. Primitives are written as plain structs: see emit.hpp.
#pragma once

#include <tenon/var.hpp>

#include <atomic>
#include <span>
#include <variant>

namespace tenon {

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
  std::variant<bool*, int*, DType*, std::vector<int>*, Extents*, Dim*, Shape*, Scalar*, Tensor*, Body*> value;
};
using Fields = std::vector<Field>;

// Where a value's elements lie in a buffer.
struct View {
  std::int64_t offset = 0;
  Extents strides;
};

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

// What an op is given to spell itself out in scalars: see unrolling.hpp.
class Unrolling;

struct Traits {
  bool elementwise = false;  // Operands and result have one shape, and each element stands alone.
  bool commutative = false;
  bool view = false;      // Moves no data, given strides that allow it.
  bool opaque = false;    // The optimiser may not run it: it is the caller's data, the user's code, or a body.
  bool is_users = false;  // Text quotes its name, which may be that of a built-in op.
  bool can_fail = false;  // Running it may throw, so it must stay in its branch or loop.
};

class Op {
 public:
  Op() = default;
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  virtual Types infer(const Vars& x) const = 0;
  // Slow and obvious: the oracle for kernels, and the evaluator of constants. `y` is dense and allocated.
  virtual void reference(const Tensors& x, const Tensors& y) const = 0;
  virtual Vars jvp(const Jvp& given) const = 0;
  // A cotangent for each linear operand. A GraphError unless the op is linear in them.
  virtual Vars transpose(const Transposing& given) const = 0;
  virtual Vars batch(const Batching& given) const = 0;
  virtual std::optional<View> view(const View& x, const Extents& x_shape) const = 0;
  // Computes each element of the results from single elements of the operands. False if the op cannot.
  virtual bool unroll(Unrolling& given) const = 0;
  // A copy, whose fields may be changed until a node holds it.
  virtual std::shared_ptr<Op> clone() const = 0;

  const Fields& fields() const { return fields_; }
  const Traits& traits() const { return traits_; }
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
  Fields fields_;
  Traits traits_;
  mutable std::atomic<std::size_t> hash_ = 0;  // Once asked for.
};
using OpPtr = std::shared_ptr<const Op>;

}  // namespace tenon
