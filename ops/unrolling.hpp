// How an op spells itself out in single elements, so that small tensors can live in registers.
//
// For a sum over the rows of a 2x2 matrix, `unroll` says  y[0, j] = x[0, j] + x[1, j],  and the kernel gets two
// additions. An op without `unroll` still works: the loop around it then runs as a list of kernels.
#pragma once

#include <functional>

#include "core/function_ref.hpp"
#include "graph/node.hpp"
#include "ops/kinds.hpp"
#include "ops/scalar/scalar_math.hpp"

namespace tenon {

// One number, which the kernel will compute.
using Element = std::uint32_t;
using ElementList = std::vector<Element>;

class Unrolling {
 public:
  explicit Unrolling(const Node& unrolled) : node(unrolled) {}
  Unrolling(const Unrolling&) = delete;
  Unrolling& operator=(const Unrolling&) = delete;
  virtual ~Unrolling() = default;

  // ---- The operands ----

  Extents shape(std::size_t operand) const { return extents_of(node.operands[operand].shape()); }
  DType dtype(std::size_t operand) const { return node.operands[operand].dtype(); }
  virtual Element at(std::size_t operand, const Extents& index) = 0;
  // With positions on the leading axes that are known only when the kernel runs. They must be in range.
  virtual Element at(std::size_t operand, const ElementList& leading, const Extents& rest) = 0;
  // Those whose index is `index` everywhere but on `axes`, in row-major order.
  ElementList line(std::size_t operand, const Extents& index, const std::vector<int>& axes);

  // ---- Arithmetic ----

  virtual Element number(const Scalar& value, DType dtype) = 0;
  Element integer(const Dim& value) { return number(value, i64); }
  virtual Element apply(Fn fn, const ElementList& operands) = 0;
  virtual Element cast(Element x, DType dtype) = 0;
  virtual Element select(Element condition, Element then, Element otherwise) = 0;
  // The nearest position in [0, extent).
  Element clamped(Element position, const Dim& extent);
  // What leaves any value unchanged when combined with it.
  Element identity(Combine combine, DType dtype);
  // Neighbours are combined in pairs, which keeps chains short.
  Element combined(Combine combine, ElementList terms, DType dtype);
  // Unless the condition holds, the kernel stops and `refuse` throws.
  virtual void require(Element condition, Element position, std::function<void(std::int64_t, Sizes)> refuse) = 0;

  // ---- The results ----

  Extents result_shape() const { return extents_of(node.types[0].shape); }
  DType result_dtype() const { return node.types[0].dtype; }
  // Whether the kernel has room for about so many more operations. If not, `unroll` gives up.
  virtual bool affords(std::int64_t work) = 0;
  // In row-major order.
  virtual void set_result(ElementList elements) = 0;
  // Sets each element of the result, which takes about `work` operations. False if the kernel cannot afford that.
  bool define(std::int64_t work, FunctionRef<Element(const Extents& index)> element);
  // The same, a line along one axis at a time. `compute` is given the line of operand 0, and where it starts.
  bool define_lines(int axis, std::int64_t work,
                    FunctionRef<ElementList(ElementList line, const Extents& start)> compute);
  // The results are those of a body whose parameters are the operands.
  virtual bool define_as(const Body& body) = 0;

  const Node& node;
};

// The scalar function that joins two values so.
Fn function_for(Combine combine);
std::int64_t offset_of(const Extents& index, const Extents& strides);

}  // namespace tenon
