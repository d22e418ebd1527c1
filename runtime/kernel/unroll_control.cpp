// Loops and branches over small tensors become the IR's own. Every element of a carry is a carry of the IR's loop, and
// sequences and stacked outputs stay in memory. For  scan(h -> h * x[t])  on a 2-vector h, which stacks h:
//
//     loop(steps, h0, h1) with (t, a, b) {
//       c = a * x[2 t];  d = b * x[2 t + 1]
//       y[2 t] = c;  y[2 t + 1] = d
//       yield true, c, d
//     }
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/loop.hpp"
#include "runtime/kernel/lower.hpp"
#include "runtime/kernel/unroller.hpp"

namespace tenon::ir {
namespace {

// Of a whole routine. It bounds the time taken to make its code.
constexpr std::int64_t most_cost = 12000;
// Of an inner loop whose count of steps is not known.
constexpr std::int64_t most_unsure_rows = 256;
// An op inside a fused kernel costs about this part of starting a kernel.
constexpr std::int64_t fused_ops_per_kernel = 8;

// What running the body as a list of kernels would cost, were each value one vector.
std::int64_t cost_as_kernels(const Body& body, bool is_fused, std::int64_t work_per_kernel) {
  std::int64_t total = 0;
  for (const NodePtr& node : topological_order(body.results)) {
    if (node->operands.empty() || node->op->traits().view) continue;
    total += is_fused ? work_per_kernel / fused_ops_per_kernel : work_per_kernel;
    if (const Apply* function = node->op->as<Apply>()) total += cost_of(function->fn);
    for (const Body* inner : bodies_of(*node->op))
      total += cost_as_kernels(*inner, !runs_bodies(*node), work_per_kernel);
  }
  return total;
}

// Tensors of these types, from their elements one after another.
Unrolleds gathered(const Types& types, const Values& elements) {
  Unrolleds tensors;
  std::size_t first = 0;
  for (const Type& type : types) {
    const auto count = static_cast<std::size_t>(extent_of(product_of(type.shape)));
    tensors.push_back(Unrolled::in_registers(type.dtype, type.shape, part_of(elements, first, count)));
    first += count;
  }
  return tensors;
}

}  // namespace

Values Unroller::flattened(const Unrolleds& tensors) {
  Values all;
  for (const Unrolled& tensor : tensors) all = joined(std::move(all), elements_of(tensor));
  return all;
}

Unrolleds Unroller::loop_results(const Node& node, const Unrolleds& operands, const Unrolleds& destinations,
                                 const std::vector<bool>& leaves_rows) {
  const Loop& loop = *node.op->as<Loop>();
  const auto carries = static_cast<std::size_t>(loop.carries), sequences = static_cast<std::size_t>(loop.sequences);
  const Types carry_types = part_of(node.types, 1, carries);
  const Value length = builder_.extent(loop.length), zero = builder_.integer(0);
  const Value steps =
      builder_.apply(Fn::maximum, {builder_.apply(Fn::minimum, {element_of(operands[0], {}), length}), zero});
  const Values initial = flattened(part_of(operands, 1, carries));

  // A routine's scratch has a fixed size and is cleared in full, so an inner loop's stacks must be short.
  const bool may_waste_rows =
      estimate(loop.length) > most_unsure_rows && !LoopParts(loop, to_vars(node.operands)).runs_all_rows();
  for (const Type& stack : part_of(node.types, destinations.empty() ? 1 + carries : node.types.size()))
    has_given_up_ = has_given_up_ || !is_known(stack.shape) || may_waste_rows;
  if (has_given_up_) return {};

  Unrolleds sources, stacks;
  for (const Unrolled& sequence : part_of(operands, 1 + carries, sequences)) sources.push_back(addressable(sequence));
  for (std::size_t i = 1 + carries; i < node.types.size(); ++i)
    stacks.push_back(destinations.empty() ? in_scratch(node.types[i].dtype, node.types[i].shape) : destinations[i]);
  if (has_given_up_) return {};

  const Value last = builder_.apply(Fn::subtract, {steps, builder_.integer(1)});
  const auto row_for = [&](Unrolled stack, Value step) {
    if (loop.reverse) stack.memory = row_of(stack, last).memory;
    return row_of(std::move(stack), step, loop.reverse ? -1 : 1);
  };
  const Values results = builder_.loop(joined(Values{steps}, initial), [&](const Values& state) {
    Unrolleds arguments = gathered(carry_types, part_of(state, 1));
    for (const Unrolled& source : sources) arguments.push_back(row_for(source, state[0]));
    const Unrolleds made = results_of(loop.body, joined(arguments, part_of(operands, 1 + carries + sequences)));
    if (has_given_up_) return Values();
    for (std::size_t i = 0; i < stacks.size(); ++i) copy(row_for(stacks[i], state[0]), made[1 + carries + i]);
    return flattened(part_of(made, 0, 1 + carries));
  });
  if (has_given_up_) return {};

  const Value done = uniform_value(loop.body.results[0]) == 1 ? steps : results[0];
  const Value rows_left = builder_.apply(Fn::subtract, {length, done});
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    if (!leaves_rows.empty() && leaves_rows[1 + carries + i]) continue;
    const Value row_size = builder_.extent(product_of(part_of(stacks[i].shape, 1)));
    builder_.clear(row_of(stacks[i], done).memory, builder_.apply(Fn::multiply, {rows_left, row_size}));
  }
  return joined(gathered(part_of(node.types, 0, 1 + carries), with_item(results, 0, done)), stacks);
}

Unrolleds Unroller::branch_results(const Node& node, const Unrolleds& operands) {
  const std::vector<Body>& sides = node.op->as<Branch>()->bodies;
  if (sides.size() == 1) return results_of(sides[0], operands);
  const Values results = builder_.branch(
      element_of(operands[0], {}), [&] { return flattened(results_of(sides[0], operands)); },
      [&] { return flattened(results_of(sides[1], operands)); });
  return has_given_up_ ? Unrolleds() : gathered(node.types, results);
}

std::optional<Instance> lower_small_loop(const PlannedNode& planned, std::int64_t work_per_kernel) {
  const Node& node = *planned.node;
  // Going round a loop costs about as much as one more kernel.
  const std::int64_t budget = work_per_kernel + cost_as_kernels(node.op->as<Loop>()->body, false, work_per_kernel);
  Builder builder;
  Unroller unroller(builder, std::min(budget, most_cost));
  Unrolleds operands, destinations;
  for (const Var& operand : node.operands) {
    const Address first{builder.add_array(operand.dtype())};
    operands.push_back(
        made_by<Full>(operand) != nullptr
            ? unroller.results_of(*node_of(operand), {})[0]
            : Unrolled::in_memory(operand.dtype(), operand.shape(), planned.strides[operands.size()], first));
  }
  for (const Type& type : node.types) {
    const Address first{builder.add_array(type.dtype, planned.overwrites[destinations.size()])};
    destinations.push_back(Unrolled::in_memory(type.dtype, type.shape, View::dense(type.shape).strides, first));
  }
  const Unrolleds results = unroller.loop_results(node, operands, destinations, planned.leaves_rows);
  for (std::size_t i = 0; i < results.size(); ++i)
    if (results[i].registers) unroller.copy(destinations[i], results[i]);
  return unroller.has_given_up() ? std::nullopt : std::optional(std::move(builder).finish());
}

}  // namespace tenon::ir
