#include "graph/node.hpp"

#include <algorithm>
#include <atomic>

#include "core/strides.hpp"
#include "graph/node_memory.hpp"

namespace tenon {
namespace {

std::atomic<std::uint64_t> last_id = 0;

void check_limits(const Type& type) {
  if (type.shape.size() > max_rank)
    fail<LimitError>("a rank of {} is over the limit of {}", type.shape.size(), max_rank);
  std::int64_t count = 1;
  for (const Dim& dim : type.shape) {
    if (is_negated(dim)) fail<ShapeError>("the shape {} has a negative extent", str(type.shape));
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(dim.known().value_or(1), 1), &count) ||
        count > max_elements)
      fail<LimitError>("the shape {} is over the limit of 2^56 elements", str(type.shape));
  }
}

VarSpan moved_to_node_memory(Vars& vars) {
  if (vars.empty()) return {};
  Var* first = NodeAllocator<Var>::allocate(vars.size());
  return {first, std::uninitialized_move(vars.begin(), vars.end(), first)};
}

// A dying node is taken apart.
std::span<Var> own_operands(const Node& node) { return {const_cast<Var*>(node.operands.data()), node.operands.size()}; }

}  // namespace

Node::Node(OpPtr primitive, Vars arguments, std::shared_ptr<const Types> inferred, Typing typing, double number)
    : id(last_id.fetch_add(std::max<std::size_t>(inferred->size(), 1)) + 1),
      operands(moved_to_node_memory(arguments)),
      op(std::move(primitive)),
      types(*inferred),
      origin(Site::origin()),
      weak(typing == Typing::weak),
      is_f32_by_default(typing == Typing::by_default && types[0].dtype == f32),
      unrounded(number),
      types_(std::move(inferred)) {}

// A chain of any length dies without recursion, and without allocating.
Node::~Node() {
  NodePtr doomed;
  const auto release_operands = [&doomed](const Node& node) {
    for (Var& operand : own_operands(node)) {
      NodePtr held = std::move(Access::node(operand));
      if (held.use_count() != 1) continue;
      std::atomic_thread_fence(std::memory_order_acquire);  // use_count does not wait for a former owner's reads.
      held->next_to_free_ = std::move(doomed);
      doomed = std::move(held);
    }
  };
  release_operands(*this);
  while (doomed) {
    const NodePtr node = std::move(doomed);
    doomed = std::move(node->next_to_free_);
    release_operands(*node);
  }
  std::ranges::destroy(own_operands(*this));
  if (!operands.empty()) give_back_node_memory(own_operands(*this).data());
}

NodePtr make_node(OpPtr op, Vars operands, Typing typing, double unrounded) {
  const auto weak_operands = std::ranges::count_if(operands, is_weak);
  const bool inherits_weakness = !operands.empty() && weak_operands == std::ssize(operands);
  if (typing == Typing::inherited && inherits_weakness) typing = Typing::weak;
  Types types = op->infer(operands);
  for (const Type& type : types) check_limits(type);
  return std::allocate_shared<Node>(NodeAllocator<Node>(), shared_op(std::move(op)), std::move(operands),
                                    shared_types(std::move(types)), typing, unrounded);
}

NodePtr remake_node(const Node& node, Vars operands) {
  const Site site(node.origin, node.operands);
  const Typing typing = node.weak ? Typing::inherited : node.is_f32_by_default ? Typing::by_default : Typing::strong;
  return make_node(node.op, std::move(operands), typing, node.unrounded);
}

std::uint64_t latest_id() { return last_id; }

void fail_empty_var() { fail<GraphError>("a Var is empty: it was default-constructed or moved from"); }

Var output_of(NodePtr node, std::size_t index) {
  Var var;
  Access::node(var) = std::move(node);
  Access::index(var) = index;
  return var;
}

Vars outputs_of(const NodePtr& node) {
  Vars outputs(node->types.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = output_of(node, i);
  return outputs;
}

Var same_op(const Var& value, Vars operands) {
  return output_of(make_node(node_of(value)->op, std::move(operands)), Access::index(value));
}

Types types_of(VarSpan vars) {
  Types types(vars.size());
  std::ranges::transform(vars, types.begin(), type_of);
  return types;
}

bool same_values(VarSpan a, VarSpan b) { return std::ranges::equal(a, b, &Var::is); }

std::string describe(const Var& var) {
  if (!var.name().empty()) return '"' + var.name() + '"';
  const Origin& origin = node_of(var)->origin;
  const std::string what =
      fmt::format("the {} from {}", str(type_of(var)), origin.function != nullptr ? origin.function : var.op_name());
  return origin.where.file == nullptr ? what : fmt::format("{} ({}:{})", what, origin.where.file, origin.where.line);
}

void require_type(const Var& var, const Type& expected, std::string_view what) {
  const Type& type = type_of(var);
  if (type.dtype != expected.dtype) fail<TypeError>("{} must be {}, but is {}", what, str(expected), str(type));
  if (type.shape != expected.shape) fail<ShapeError>("{} must be {}, but is {}", what, str(expected), str(type));
}

std::size_t checked_axis(int axis, std::size_t rank) {
  const auto count = static_cast<int>(rank);
  if (axis < -count || axis >= count) fail<ShapeError>("there is no axis {} in a rank of {}", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

}  // namespace tenon
