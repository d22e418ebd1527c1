// Walking and rebuilding graphs. Nothing here recurses over a graph's depth.
#pragma once

#include <tenon/text.hpp>

#include <algorithm>

#include "core/function_ref.hpp"
#include "graph/value_map.hpp"

namespace tenon {

using Nodes = std::vector<NodePtr>;

// Its inputs, its outputs, and each update's target and value.
Vars roots_of(const Graph& graph);
Vars roots_of(const Body& body);

// The nodes that `outputs` need, operands first. The walk does not enter bodies, nor values for which `stop` holds.
Nodes topological_order(const Vars& outputs, FunctionRef<bool(const Var&)> stop = {});

// The same without the nodes made before all of `sources`, which cannot depend on them. Empty sources are ignored.
Nodes nodes_since(const Vars& sources, const Vars& outputs);

// For each value that `outputs` need, whether any of `sources` flows into it.
ValueMap<bool> dependents(const Vars& outputs, const Vars& sources);

// Whether two values are one, or the same few ops on the same values. Building merges no nodes.
bool are_equivalent(const Var& a, const Var& b);

// Gives a node's new outputs from its new operands.
using Remake = FunctionRef<Vars(const NodePtr& node, Vars operands)>;
// The node itself if its operands are unchanged.
Vars remake_if_changed(const NodePtr& node, Vars operands);

// The outputs with `from` replaced by `to`, and every other node passed through `remake`.
Vars rebuild(const Vars& outputs, const Vars& from, const Vars& to, Remake remake);
// The same, for a `remake` that changes only what depends on `from`.
Vars rebuild_dependents(const Vars& outputs, const Vars& from, const Vars& to, Remake remake);
Vars substitute(const Vars& outputs, const Vars& from, const Vars& to);

// A graph with its nodes listed, so that a pass can go over it several times and walk it only once.
struct SortedGraph {
  explicit SortedGraph(Vars roots) : outputs(std::move(roots)), order(topological_order(outputs)) {}

  // Whether it has such a node, outside its bodies.
  template <class T>
  bool uses() const {
    return std::ranges::any_of(order, [](const NodePtr& node) { return node->op->is<T>(); });
  }
  // How often each value is an operand or an output.
  ValueMap<int> count_users() const;
  // The outputs, with every node passed through `remake`.
  Vars rebuilt(Remake remake) const;

  const Vars outputs;
  const Nodes order;
};

// Each of a node's bodies.
std::vector<const Body*> bodies_of(const Op& op);
bool holds_bodies(const NodePtr& node);
// A loop or a branch, whose bodies have kernels of their own.
bool runs_bodies(const Node& node);
// The op with each body passed through `change`; itself if it has none.
OpPtr with_bodies(const OpPtr& op, FunctionRef<Body(const Body&)> change);

// The body with each op passed through `change`, checked again, and with no weak types left.
Body with_ops(const Body& body, FunctionRef<OpPtr(const OpPtr&)> change);
// With each extent that is not a number passed through `change`, in inner bodies too.
Body with_extents(const Body& body, FunctionRef<Dim(const Dim&)> change);
OpPtr with_extents(const OpPtr& op, FunctionRef<Dim(const Dim&)> change);
// With numbers or sizes in place of names. A GraphError if a name is left.
Body with_meanings(const Body& body, const Meanings& meanings);
Body bind_extents(const Body& body, const Bindings& bindings);
// With the numbers of one call in place of sizes. The node gets stand-ins for its operands, but for uniform ones.
Body with_sizes(const Body& body, Sizes sizes);
NodePtr with_sizes(const NodePtr& node, Sizes sizes);
// Whether a field holds a size, in inner bodies too.
bool uses_sizes(const Op& op);
bool uses_sizes(const Body& body);
// With one dtype in place of another.
Body with_dtype(const Body& body, DType from, DType to);
OpPtr with_dtype(const OpPtr& op, DType from, DType to);

// Parameters and inner bodies included.
std::int64_t count_nodes(const Body& body);

// Checks that a body is closed and that each node's types are those that its op infers.
void verify(const Body& body);

// Runs a body, whose extents must be known, on the primitives' reference code.
Tensors evaluate(const Body& body, const Tensors& arguments);

}  // namespace tenon
