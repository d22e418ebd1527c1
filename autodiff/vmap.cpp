// Batching.
#include <tenon/autodiff.hpp>

#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/tracing.hpp"

namespace tenon {

Vars add_lanes(const Vars& outputs, const Vars& inputs, const Vars& arguments, const Dim& lanes) {
  return rebuild_dependents(outputs, inputs, arguments, [&](const NodePtr& node, Vars operands) {
    std::vector<bool> batched(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) batched[i] = operands[i].rank() > node->operands[i].rank();
    // A cast is the same with lanes, and so keeps its typing.
    if (std::ranges::count(batched, true) == 0 || node->is_f32_by_default)
      return remake_if_changed(node, std::move(operands));
    const Site site(node->origin, operands);
    return node->op->batch({operands, batched, lanes, transforms});
  });
}

Vars vmap(const std::function<Vars(const Vars&)>& f, const Vars& arguments, Location where) {
  const Site site("vmap", where, arguments);
  if (arguments.empty()) fail<ShapeError>("there must be an argument to map over");
  Vars rows;
  for (const Var& argument : hardened(arguments)) {
    if (argument.rank() == 0) fail<ShapeError>("argument {} is a scalar", rows.size());
    if (argument.dim(0) != arguments[0].dim(0))
      fail<ShapeError>("argument {} has {} rows but the first has {}", rows.size(), str(argument.dim(0)),
                       str(arguments[0].dim(0)));
    rows.push_back(placeholder({argument.dtype(), part_of(argument.shape(), 1)}, argument.name()));
  }
  const Dim lanes = arguments[0].dim(0);
  const Var lane = placeholder({i64, {}}, "lane");
  const InControlFlow in_control_flow;
  const Trace trace;
  const Vars of_one = trace.drawing_anew_at(lane, hardened(call_back(f, rows)));
  Vars results = add_lanes(of_one, joined(rows, {lane}), joined(hardened(arguments), {arange(lanes)}), lanes);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = with_lanes(results[i], results[i].rank() > of_one[i].rank(), lanes);
  return results;
}

Vars per_example_grad(const std::function<Var(const Vars&)>& cost, const Vars& wrt, const Vars& batch,
                      Disconnected disconnected, Location where) {
  const Site site("per_example_grad", where, batch);
  return vmap([&](const Vars& example) { return grad({call_back(cost, example), where}, wrt, disconnected); }, batch);
}

}  // namespace tenon
