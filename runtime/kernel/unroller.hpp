// Turns a graph of small tensors into instructions on single elements.
//
// A tensor is either a list of IR values, which a back end keeps in registers, or a place in memory, which is read
// only where an element is used. Either way it is seen through strides, so views cost nothing. For
// `x[0] * x[1:]`  with x in memory, both slices only move the address, and the product emits three loads and two
// multiplications. Each op supplies its own arithmetic: see ops/unrolling.hpp.
#pragma once

#include "graph/leaves.hpp"
#include "runtime/kernel/builder.hpp"

namespace tenon::ir {

struct Unrolled {
  DType dtype;
  Shape shape;  // Only what is in memory may have sizes.
  View view;
  std::shared_ptr<const Values> registers;  // Null if it is in memory.
  Address memory = {};

  static Unrolled in_registers(DType dtype, const Shape& shape, Values elements);
  static Unrolled in_memory(DType dtype, const Shape& shape, const Shape& strides, Address first);
};
using Unrolleds = std::vector<Unrolled>;

class Unroller {
 public:
  // It gives up rather than take the routine's cost beyond `budget`. From then on its results mean nothing.
  Unroller(Builder& builder, std::int64_t budget) : builder_(builder), budget_(budget) {}

  Unrolleds results_of(const Body& body, const Unrolleds& arguments);
  Unrolleds results_of(const Node& node, Unrolleds operands);
  // A loop writes its stacked outputs to the last of `destinations`, if those are given, and else to scratch.
  // For `leaves_rows`, see PlannedNode.
  Unrolleds loop_results(const Node& node, const Unrolleds& operands, const Unrolleds& destinations = {},
                         const std::vector<bool>& leaves_rows = {});

  Value element_of(const Unrolled& tensor, const Extents& index);
  // In row-major order.
  Values elements_of(const Unrolled& tensor);
  void copy(const Unrolled& to_memory, const Unrolled& from);

  bool has_given_up() const { return has_given_up_; }

 private:
  class ForOp;

  bool affords(std::int64_t work);
  // An instruction for each element, whose count must be a number.
  bool affords_each(const Shape& shape);
  Unrolled uniform(const Full& full);
  Unrolled constant(const Tensor& value);
  Unrolled viewed(const Node& node, Unrolled x);
  Unrolled in_scratch(DType dtype, const Shape& shape);
  // With an address, so that it can be indexed when the kernel runs.
  Unrolled addressable(const Unrolled& tensor);
  // Without its first axis. The row is at  sign * position.
  Unrolled row_of(Unrolled in_memory, Value position, std::int64_t sign = 1);

  // In unroll_control.cpp.
  Unrolleds branch_results(const Node& node, const Unrolleds& operands);
  Values flattened(const Unrolleds& tensors);

  Builder& builder_;
  std::int64_t budget_;
  bool has_given_up_ = false;
};

}  // namespace tenon::ir
