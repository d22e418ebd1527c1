#include "debug/costs.hpp"

#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/views.hpp"
#include "optim/contractions/products.hpp"
#include "runtime/plan/layout.hpp"

namespace tenon {
namespace {

double count_of(const Shape& shape) { return static_cast<double>(extent_of(product_of(shape))); }
double bytes_of(const Type& type) { return count_of(type.shape) * static_cast<double>(size_of(type.dtype)); }

double flops_in(const Body& body) {
  double total = 0;
  for (const NodePtr& node : topological_order(body.results)) total += flops_of(*node);
  return total;
}

}  // namespace

double flops_of(const Node& node) {
  const Op& op = *node.op;
  const VarSpan x = node.operands;
  if (const auto* fused = op.as<Fused>()) return flops_in(fused->body);
  if (const auto* rows = op.as<FusedRows>())
    return flops_in(bind_extents(rows->body, FusedRows::bindings_for(rows->extents)));
  if (x.empty() || op.traits().opaque) return 0;
  const double results = count_of(node.types[0].shape), operand = count_of(x[0].shape());
  if (op.is<MatMul>()) {
    double depth = 0;
    for (std::size_t i = 0; i < x.size(); i += 2) depth += count_of({x[i].dim(-1)});
    return 2 * results * depth;
  }
  if (op.is<GroupedMatMul>()) return 2 * operand * count_of({x[1].dim(2)});
  if (const auto* convolution = op.as<Convolve>()) {
    const std::vector<Shape> shapes =
        convolution->all_three(std::vector{x[0].shape(), x[1].shape()}, node.types[0].shape);
    return 2 * count_of(shapes[2]) * count_of(part_of(shapes[1], 1));
  }
  if (op.is<Solve>()) return 2 * (operand / 3 + results) * count_of({x[0].dim(-1)});
  if (op.is<Cholesky>()) return operand * count_of({x[0].dim(-1)}) / 3;
  // The peak, the difference, the exp, the sum and the scaling.
  if (op.is<Softmax>()) return 5 * operand;
  if (const auto* scatter = op.as<Scatter>()) return scatter->adds ? count_of(x[1].shape()) : 0;
  if (op.is<Recurrence>()) return 2 * operand;
  const bool visits_each = op.is<Reduce, ArgReduce, Cumulative>();
  return op.traits().elementwise || visits_each ? operand : 0;
}

double bytes_moved_by(const Node& node) {
  if (runs_bodies(node)) return 0;
  double total = 0;
  for (const Type& type : node.types) total += bytes_of(type);
  if (node.op->is<Transfer>()) return total;
  // A gather reads only what it takes.
  const bool gathers = node.op->is<Gather>();
  if (gathers) total *= 2;
  for (Var operand : part_of(node.operands, gathers ? 1 : 0)) {
    while (made_by<Broadcast>(operand) != nullptr) operand = Var(operands_of(operand)[0]);
    total += made_by<Full>(operand) != nullptr ? 0 : bytes_of(type_of(operand));
  }
  return total;
}

}  // namespace tenon
