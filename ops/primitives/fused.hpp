// What fusion makes. Each holds an ordinary graph, so the reference evaluator can run it.
#pragma once

#include "graph/emit.hpp"

namespace tenon {

// Elementwise work on values of one shape, done in one pass over memory. The first `factors` operands, if any, feed a
// matmul or a convolution in the body, and the rest is that product's epilogue.
struct Fused {
  static constexpr bool differentiated = false;
  Body body;
  int factors;

  static std::string_view name() { return "fused"; }
  Fields fields() { return {{"body", &body}, {"factors", &factors}}; }
  Types infer(const Vars&) const { return types_of(body.results); }
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  void check(const Form& form) const { form.takes(body); }
  double flops(const Node&) const { return flops_in(body); }
  bool unroll(Unrolling& given) const;
};

// Reductions along some axes, and the elementwise work around them. The other axes have names in the body, so it can
// run on one block of rows at a time, and its intermediate values stay in cache.
struct FusedRows {
  static constexpr bool differentiated = false;
  // Where rows lie side by side, a block takes whole vectors of them.
  static constexpr std::int64_t least_adjacent_rows = 32;
  Body body;
  Shape extents;  // Of the axes that have names, and 1 for the others.

  static std::string_view name() { return "fused_rows"; }
  Fields fields() { return {{"body", &body}, {"extents", &extents}}; }
  Types infer(const Vars&) const;
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  void check(const Form& form) const;
  double flops(const Node&) const { return flops_in(body_for_all_rows()); }
  bool unroll(Unrolling& given) const;

  Body body_for_all_rows() const { return body_for(extents); }
  Body body_for(const Shape& block) const;
  static std::string name_of_axis(std::size_t axis) { return "rows" + std::to_string(axis); }
};

// Work on many short vectors, such as a vmap makes, in which no lane reads another's. In the body, each value that
// differs between lanes has an axis for each of `lanes`, whose extent is a multiple of that one's name. A kernel
// unrolls the body for one lane, and runs neighbouring lanes as a vector.
struct FusedLanes {
  static constexpr bool differentiated = false;
  Body body;
  Shape lanes;  // Nested vmaps give several.

  static std::string_view name() { return "fused_lanes"; }
  Fields fields() { return {{"body", &body}, {"lanes", &lanes}}; }
  Types infer(const Vars&) const;
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  void check(const Form& form) const;
  double flops(const Node&) const { return flops_in(body_for_all_lanes()); }
  bool unroll(Unrolling& given) const;

  Body body_for_all_lanes() const;
  Body body_for_one_lane() const;
  static std::string name_of_axis(std::size_t axis) { return "lanes" + std::to_string(axis); }
};

// With the bodies of all three in their place, so that a plan can be compiled again; and with `from` replaced by `to`.
Vars unfused(const Vars& outputs, const Vars& from = {}, const Vars& to = {});

}  // namespace tenon
