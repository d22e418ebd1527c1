#pragma once

#include "graph/emit.hpp"

namespace tenon {

// Elementwise work on values of one shape, done in one pass over memory. With `product`, the first two operands feed
// a matmul in the body, and the rest is that product's epilogue.
struct Fused {
  static constexpr bool differentiated = false;
  Body body;
  bool product;

  static std::string_view name() { return "fused"; }
  Fields fields() { return {{"body", &body}, {"product", &product}}; }
  Types infer(const Vars&) const { return types_of(body.results); }
  void reference(const Tensors& x, const Tensors& y) const;

  std::size_t first_elementwise_operand() const { return product ? 2 : 0; }
};

}  // namespace tenon
