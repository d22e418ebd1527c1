// Nodes: immutable, pure, and pointing only at their operands.
#pragma once

#include "core/access.hpp"
#include "core/dtypes.hpp"
#include "graph/dims.hpp"
#include "graph/op.hpp"
#include "graph/site.hpp"

namespace tenon {

// How firm a node's dtype is.
enum class Typing {
  inherited,   // Weak if all its operands are.
  weak,        // A plain number.
  by_default,  // Strong; but if it is f32, nobody asked for that. See ops/default_floats.hpp.
  strong,
};

struct detail::Node {
  Node(OpPtr primitive, Vars arguments, std::shared_ptr<const Types> inferred, Typing typing, double number);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  std::uint64_t id;  // Of its first output; the others follow. Later nodes have greater ids.
  VarSpan operands;
  OpPtr op;
  const Types& types;
  Origin origin;
  bool weak;  // Made of plain numbers and Dims alone.
  bool is_f32_by_default;
  double unrounded;  // Of a Full: the number as it was given.

 private:
  std::shared_ptr<const Types> types_;
  mutable std::shared_ptr<const Node> next_to_free_;
};
using NodePtr = std::shared_ptr<const Node>;

// Checks the operands, and takes its origin from the open Site.
NodePtr make_node(OpPtr op, Vars operands, Typing typing = Typing::inherited, double unrounded = 0);
// The same op and origin on other operands.
NodePtr remake_node(const Node& node, Vars operands);
// Less than the id of any node made from now on, greater than or equal to all before.
std::uint64_t latest_id();

// An empty Var stands for "none" or "zero" inside the library, and is an error where a user passes it.
inline bool is_set(const Var& var) { return Access::node(var) != nullptr; }
[[noreturn]] void fail_empty_var();
inline const NodePtr& node_of(const Var& var) {
  if (!is_set(var)) fail_empty_var();
  return Access::node(var);
}
inline std::uint64_t id_of(const Var& var) { return node_of(var)->id + Access::index(var); }
inline const Type& type_of(const Var& var) { return node_of(var)->types[Access::index(var)]; }
inline const Op& op_of(const Var& var) { return *node_of(var)->op; }
inline VarSpan operands_of(const Var& var) { return node_of(var)->operands; }
inline bool is_weak(const Var& var) { return node_of(var)->weak; }

template <class T>
const T* made_by(const Var& var) {
  return op_of(var).as<T>();
}

Var output_of(NodePtr node, std::size_t index = 0);
Vars outputs_of(const NodePtr& node);
// The op that made `value`, on other operands.
Var same_op(const Var& value, Vars operands);
inline Vars to_vars(VarSpan vars) { return {vars.begin(), vars.end()}; }
Types types_of(VarSpan vars);
bool same_values(VarSpan a, VarSpan b);

// For messages: the name in quotes, or else what made the value and where.
std::string describe(const Var& var);

// A TypeError or ShapeError that speaks of `what`, unless the value has this type.
void require_type(const Var& var, const Type& expected, std::string_view what);

// An axis counted from the front. A ShapeError if there is none such.
std::size_t checked_axis(int axis, std::size_t rank);

inline std::size_t mix_hash(std::size_t seed, std::size_t value) {
  const std::size_t product = (seed ^ value) * 0x9E3779B97F4A7C15U;
  return product ^ (product >> 29U);
}

}  // namespace tenon
