// Derivatives and batching of loops.
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon {
namespace {

using Link = LoopParts::Link;
using Links = LoopParts::Links;

// Gives a tangent in `moving` to the carries that one reaches after any number of steps. Returns the results'.
Vars settle_tangents(const LoopParts& loop, Vars& moving, const Transforms& transforms) {
  const Vars parameters = parameters_of(loop.links());
  for (;;) {
    Vars tangents = transforms.jvp(loop.results(), parameters, moving);
    bool settled = true;
    for (std::size_t i = 0; i < loop.carries.size(); ++i) {
      if (!is_set(tangents[i + 1]) || is_set(moving[i])) continue;
      moving[i] = placeholder(type_of(parameters[i]));
      settled = false;
    }
    if (settled) return tangents;
  }
}

// What the backward body needs from the forward pass. Whatever needs no carry, and what is cheap, it makes again.
Vars residuals_of(const Vars& backward_results, const Vars& backward_parameters, const Vars& forward_carries) {
  ValueMap<bool> is_backward = dependents(backward_results, backward_parameters);
  ValueMap<bool> needs_carry = dependents(backward_results, forward_carries), kept;
  Vars residuals;
  topological_order(backward_results, [&](const Var& value) {
    const Traits& traits = op_of(value).traits();
    const bool is_cheap = traits.view || (traits.elementwise && node_of(value)->origin.derivative);
    if (is_backward[value] || !needs_carry[value] || is_cheap) return false;
    if (!std::exchange(kept[value], true)) residuals.push_back(value);
    return true;
  });
  return residuals;
}

// The loop with lanes on every link that needs them. Its `steps` and `keep_going` may have lanes too.
LoopParts with_lanes_settled(const LoopParts& loop, const Dim& lanes, const Transforms& transforms) {
  LoopParts wide(loop.length, loop.reverse, loop.steps);
  const auto has_lanes = [](const Var& value, const Var& lane) { return value.rank() > lane.rank(); };
  for (const Link& link : loop.sequences) {
    const bool batched = link.operand.rank() > link.parameter.rank() + 1;
    wide.add_sequence(batched ? moved_axis(link.operand, 0, 1) : link.operand);
  }
  for (const Link& link : loop.captured) wide.add_captured(link.operand);
  for (Vars initial = operands_of(loop.carries);;) {
    wide.carries.clear();
    for (const Var& value : initial) wide.add_carry(value);
    const Vars results =
        transforms.batch(loop.results(), parameters_of(loop.links()), parameters_of(wide.links()), lanes);
    for (std::size_t i = 0; i < initial.size(); ++i) {
      const Var &next = results[i + 1], &lane = loop.carries[i].parameter;
      wide.carries[i].next = has_lanes(initial[i], lane) ? with_lanes(next, has_lanes(next, lane), lanes) : next;
      if (has_lanes(next, lane)) initial[i] = with_lanes(initial[i], has_lanes(initial[i], lane), lanes);
    }
    wide.keep_going = results[0];
    wide.outputs = part_of(results, 1 + initial.size());
    if (same_values(initial, operands_of(wide.carries))) return wide;
  }
}

// One lane's view of a loop that runs for as long as any lane does: once its own steps are done it idles.
// Its last carry counts them.
LoopParts idling(LoopParts loop, const Dim& lanes) {
  const Vars parameters = parameters_of(loop.links());
  Vars idle = joined(Vars{full(1.0, {boolean, {}})}, parameters_of(loop.carries));
  for (const Var& output : loop.outputs) idle.push_back(zeros_of(type_of(output)));
  const Vars working = loop.results();

  const Var zero = zeros_of({i64, {}}), lane_steps = placeholder({i64, {}});
  loop.captured.push_back({lane_steps, loop.steps});
  loop.steps = amax(concatenate({with_lanes(loop.steps, loop.steps.rank() > 0, lanes), zeros({1}, i64)}));
  const Var position = loop.add_carry(loop.reverse ? loop.steps - 1 : zero);
  const Var alive = loop.add_carry(idle[0]), count = loop.add_carry(zero);

  const Var active = alive & (position < lane_steps);
  const Vars step = branch_on(active, working, idle, parameters);
  const Var still_alive = alive & step[0];
  const std::size_t own_carries = loop.carries.size() - 3;
  const Vars nexts =
      joined(part_of(step, 1, own_carries), {position + (loop.reverse ? -1 : 1), still_alive, count + active});
  for (std::size_t i = 0; i < nexts.size(); ++i) loop.carries[i].next = nexts[i];
  loop.outputs = part_of(step, 1 + own_carries);
  if (loop.stops_early()) loop.keep_going = still_alive & (position + 1 < lane_steps);
  return loop;
}

}  // namespace

ValueMap<bool> LoopParts::linear_values(const std::vector<bool>& linear_operands) const {
  const Links all = links();
  Vars sources;
  for (std::size_t i = 0; i < all.size(); ++i)
    if (linear_operands[i + 1]) sources.push_back(all[i].parameter);
  for (;;) {
    ValueMap<bool> linear = dependents(results(), sources);
    const std::size_t known = sources.size();
    for (const Link& carry : carries)
      if (linear[carry.next] && !linear[carry.parameter]) sources.push_back(carry.parameter);
    if (sources.size() == known) return linear;
  }
}

// Tangents ride beside the carries, in a second loop, so forward mode keeps no history.
Vars Loop::jvp(const Jvp& given) const {
  const LoopParts loop(*this, given.x);
  const Links links = loop.links();
  Vars moving(links.size());
  for (std::size_t i = 0; i < links.size(); ++i)
    if (is_set(given.dx[i + 1])) moving[i] = placeholder(type_of(links[i].parameter));
  const Vars tangents = settle_tangents(loop, moving, given.transforms);

  LoopParts joint = loop;
  joint.outputs.clear();
  std::vector<std::size_t> moved_outputs;
  for (int i = 0; i < std::ssize(links); ++i) {
    if (!is_set(at(moving, i))) continue;
    const Type& type = type_of(at(moving, i));
    const Link link{at(moving, i), or_zeros(at(given.dx, i + 1), type),
                    i < carries ? or_zeros(at(tangents, i + 1), type) : Var()};
    (i < carries ? joint.carries : i < carries + sequences ? joint.sequences : joint.captured).push_back(link);
    if (i < carries) moved_outputs.push_back(static_cast<std::size_t>(i) + 1);
  }
  for (std::size_t i = 1 + loop.carries.size(); i < tangents.size(); ++i) {
    if (!is_set(tangents[i])) continue;
    joint.outputs.push_back(tangents[i]);
    moved_outputs.push_back(i);
  }
  const LoopParts::Outputs made = joint.emit();
  const Vars moved = joined(part_of(made.carries, loop.carries.size()), made.stacked);
  Vars dy(given.y.size());
  for (std::size_t i = 0; i < moved.size(); ++i) dy[moved_outputs[i]] = moved[i];
  return dy;
}

// The part that is not linear runs forwards and stacks what the rest needs; the rest runs transposed and backwards.
Vars Loop::transpose(const Transposing& given) const {
  const LoopParts loop(*this, given.x);
  ValueMap<bool> linear = loop.linear_values(given.linear);
  if (given.linear[0] || linear[loop.keep_going]) fail_not_linear("the condition of a loop");
  const auto is_linear = [&](const Link& link) { return linear[link.parameter]; };
  LoopParts forward = loop, backward(length, !reverse, loop.steps);
  for (Links* group : {&forward.carries, &forward.sequences, &forward.captured}) std::erase_if(*group, is_linear);

  Vars seeds(body.results.size()), linear_parameters = parameters_of(loop.links());
  std::erase_if(linear_parameters, [&](const Var& parameter) { return !linear[parameter]; });
  for (std::size_t i = 1; i < seeds.size(); ++i) {
    const Var& cotangent = given.cotangents[i];
    if (i <= loop.carries.size() && is_linear(loop.carries[i - 1]))
      seeds[i] = backward.add_carry(or_zeros(cotangent, type_of(body.results[i])));
    if (i > loop.carries.size() && is_set(cotangent)) seeds[i] = backward.add_sequence(cotangent);
  }
  ValueMap<Var> cotangent_of;
  cotangent_of.set(linear_parameters, given.transforms.transpose(body.results, seeds, linear_parameters));

  // For each operand, the carry or else the stacked output of the backward loop that holds its cotangent.
  std::vector<std::size_t> carried, stacked;
  const Links links = loop.links();
  for (std::size_t i = 0; i < links.size(); ++i) {
    const Var& cotangent = cotangent_of[links[i].parameter];
    if (i < loop.carries.size() && is_linear(links[i])) {
      backward.carries[carried.size()].next = or_zeros(cotangent, type_of(links[i].parameter));
      carried.push_back(i + 1);
    } else if (is_set(cotangent) && i < loop.carries.size() + loop.sequences.size()) {
      backward.outputs.push_back(cotangent);
      stacked.push_back(i + 1);
    } else if (is_set(cotangent)) {
      const Var total = backward.add_carry(zeros_of(type_of(cotangent)));
      backward.carries.back().next = total + cotangent;
      carried.push_back(i + 1);
    }
  }

  forward.outputs = residuals_of(backward.results(), parameters_of(backward.links()), parameters_of(forward.carries));
  const LoopParts::Outputs history = forward.emit();
  Vars remembered;
  for (const Var& rows : history.stacked) remembered.push_back(backward.add_sequence(rows));
  backward.set_results(substitute(backward.results(), forward.outputs, remembered));
  backward.steps = history.steps;
  backward.sequences = joined(backward.sequences, forward.sequences);
  backward.captured = forward.captured;

  const LoopParts::Outputs made = backward.emit();
  Vars cotangents(given.x.size());
  for (std::size_t i = 0; i < carried.size(); ++i) cotangents[carried[i]] = made.carries[i];
  for (std::size_t i = 0; i < stacked.size(); ++i) cotangents[stacked[i]] = made.stacked[i];
  return cotangents;
}

Vars Loop::batch(const Batching& given) const {
  const LoopParts loop(*this, given.x);
  LoopParts wide = with_lanes_settled(loop, given.lanes, given.transforms);
  const bool lanes_diverge = wide.steps.rank() > 0 || wide.keep_going.rank() > 0;
  if (lanes_diverge) {
    wide = with_lanes_settled(idling(loop, given.lanes), given.lanes, given.transforms);
    if (wide.keep_going.rank() > 0) wide.keep_going = any_true(wide.keep_going);
  }
  const LoopParts::Outputs made = wide.emit();
  Vars y =
      joined(Vars{lanes_diverge ? made.carries.back() : made.steps}, part_of(made.carries, 0, loop.carries.size()));
  for (std::size_t i = 0; i < made.stacked.size(); ++i) {
    const bool batched = wide.outputs[i].rank() > loop.outputs[i].rank();
    y.push_back(batched ? moved_axis(made.stacked[i], 1, 0) : made.stacked[i]);
  }
  return y;
}

}  // namespace tenon
