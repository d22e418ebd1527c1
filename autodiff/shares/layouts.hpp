// Where the examples of a batch lie in each value of a graph.
//
// A value is split if one of its extents holds the batch's name, and otherwise is replicated: the same on every rank.
// An axis may pass over the batch several times, and each pass may give an example several positions:
//
//     [batch, 3] reshaped to [3 batch]      a a a b b b     1 pass, runs of 3
//     [3, batch] reshaped to [3 batch]      a b a b a b     3 passes, runs of 1
//
// A rank's value has the same form, with only its own examples. Those two cannot meet element by element.
#pragma once

#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon::shares {

// The named extent that is shared out.
class Batch {
 public:
  explicit Batch(const Dim& name);

  const Dim& extent() const { return extent_; }
  bool is_in(const Dim& dim) const { return !dim.known() && names_in(dim).contains(name_); }
  bool is_in(const Shape& shape) const;
  // In a field, or anywhere in a body.
  bool is_in(const Op& op) const;
  // The same, or in the type of an operand or a result.
  bool is_in(const Node& node) const;
  // How many times `dim` holds it, if nothing is left over.
  std::optional<Dim> multiple_in(const Dim& dim) const;
  // What `dim` is for a batch of no examples.
  Dim without(const Dim& dim) const { return substitute(dim, {{name_, 0}}); }

 private:
  Dim extent_;
  std::string name_;
};

struct Layout {
  int axis = shared_axis;  // The one that is split.
  // Its extent is batch * per_example + padding. A reduction that must not be empty pads its operand.
  Dim per_example = 0, padding = 0;
  std::optional<Dim> passes = {};  // A Full has no order, so it fits any.

  bool is_split() const { return axis != shared_axis; }
  bool is_padded() const { return padding != 0; }
  Dim run() const { return passes.value_or(1) == 1 ? per_example : floor_quotient(per_example, passes.value_or(1)); }
};

// Whether the runs of two split values are known to differ.
bool differ_in_runs(const Layout& a, const Layout& b);

// Finds the layouts. An `arange` or a broadcast gets the passes of whatever it meets, so they spread both ways. They
// are guesses, which each op's rule then checks.
class Layouts {
 public:
  explicit Layouts(const Batch& batch) : batch_(batch) {}

  // Gives a body's parameter or result the order of the outer value that it stands for.
  void expect(const Var& value, const Layout& outer);
  void infer(const Nodes& nodes);
  // A GraphError if the value cannot be split.
  const Layout& of(const Var& value) { return entry(value); }
  // The passes of `to`, if it is a reshape of `from` or the reverse, and there are any that fit.
  std::optional<Dim> passes_after_reshape(const Var& from, const Var& to);

 private:
  Layout& entry(const Var& value);
  void spread(const NodePtr& node);

  const Batch& batch_;
  ValueMap<std::optional<Layout>> layouts_;
};

// A GraphError that names the op whose Site is open.
[[noreturn]] void refuse(std::string_view reason);
[[noreturn]] void refuse_mixing();

}  // namespace tenon::shares
