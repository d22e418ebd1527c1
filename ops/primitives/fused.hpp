// What fusion makes. Each stands for an ordinary graph, so the reference evaluator can run it.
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

// Elementwise work whose last `sums` results are added up as they are made, and so never stored. Each is folded along
// `axis` to `width` positions: position i is added to position i % width. A reduction finishes the sum.
struct FusedSums {
  static constexpr bool differentiated = false;
  Body body = {};
  int sums = 0, axis = 0, width = 1;

  static std::string_view name() { return "fused_sums"; }
  Fields fields() { return {{"body", &body}, {"sums", &sums}, {"axis", &axis}, {"width", &width}}; }
  Types infer(const Vars&) const;
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  void check(const Form& form) const;
  double flops(const Node&) const { return flops_in(spelled_out()); }

  const Shape& shape() const { return body.results[0].shape(); }
  Body spelled_out() const;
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

// Any work that can be done one block at a time, so that its large values are never stored. Each axis that is cut has a
// name in the body. An operand or a result that has the name is cut with it, and an operand that lacks it is read
// whole.
//
// A result that lacks a name is a total over that axis. The body is given the total so far as one of its last
// parameters, and returns the new one as one of its last results. Blocks are dealt out to `slices` separate totals, so
// that threads can share the work. Outside, such an operand and result have a leading axis with one place for each.
//
// With a `window`, the first two operands say, for each position on the cut axes, the first and the last position along
// one more named axis that has any effect. A block may leave out the rest.
struct FusedBlocks {
  static constexpr bool differentiated = false;
  // Blocks have sizes of their own, in the places after `block_length_place`: for this many axes, and for the window.
  static constexpr std::size_t most_ragged_axes = 2, size_places = most_ragged_axes + 1;
  Body body = {};
  Shape extents = {};    // Of the axes that are cut. Inside, an extent may be a multiple of its name.
  Extents lengths = {};  // Of a block, along each.
  int totals = 0, slices = 1;
  Dim window = 0;  // The extent of its axis, or 0 for none.

  static std::string_view name() { return "fused_blocks"; }
  Fields fields() {
    return {{"body", &body},     {"extents", &extents}, {"lengths", &lengths},
            {"totals", &totals}, {"slices", &slices},   {"window", &window}};
  }
  Types infer(const Vars&) const;
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  void check(const Form& form) const;
  double flops(const Node&) const { return flops_in(body_for(extents, window)); }

  // All of the work at once, on the node's own operands. The first slice of each total gets it.
  Body as_one_block() const;
  Body body_for(const Shape& block, const Dim& window_length) const;
  static std::string name_of_axis(std::size_t axis) { return "block" + std::to_string(axis); }
  static std::string name_of_window() { return "window"; }
};

// Operands: base, table, and three vectors of one length: weights, sources and targets.
// For each i, it adds weights[i] * table[sources[i]] to base[targets[i]].
struct FusedScatter {
  static constexpr bool differentiated = false;

  static std::string_view name() { return "fused_scatter"; }
  static Type infer(const Vars& x) { return type_of(spelled_out(x)); }
  static void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator);
  static void check(const Form& form);
  static double flops(const Node& node);

  static Var spelled_out(const Vars& x);
};

// With what each of these stands for in its place, so that a plan can be compiled again; and with `from` replaced by
// `to`.
Vars unfused(const Vars& outputs, const Vars& from = {}, const Vars& to = {});

}  // namespace tenon
