#include "debug/costs.hpp"

#include "graph/traverse.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// A broadcast reads each element once, and a number takes no memory.
double elements_stored(Var value) {
  while (made_by<Broadcast>(value) != nullptr) value = Var(operands_of(value)[0]);
  return made_by<Full>(value) != nullptr ? 0 : element_count(value.shape());
}

}  // namespace

double flops_of(const Node& node) { return node.op->flops(node); }

double bytes_moved_by(const Node& node) {
  if (runs_bodies(node)) return 0;
  double total = 0;
  for (const Type& type : node.types) total += element_count(type.shape) * static_cast<double>(size_of(type.dtype));
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const Var& operand = node.operands[i];
    const double elements = node.op->elements_read(node, i).value_or(elements_stored(operand));
    total += elements * static_cast<double>(size_of(operand.dtype()));
  }
  return total;
}

}  // namespace tenon
