// Derivatives and batching of loops.
#include "graph/traverse.hpp"
#include "ops/composites/composite.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/residuals.hpp"

namespace tenon {
namespace {

using Link = LoopParts::Link;
using Links = LoopParts::Links;

// `moving` has the tangent of each parameter that has one. This adds the carries that a tangent reaches after any
// number of steps. It returns the loop with the tangent of each result in that result's place.
LoopParts settle_tangents(const LoopParts& loop, ValueMap<Var>& moving, const Transforms& transforms) {
  const Vars parameters = parameters_of(loop.links());
  for (LoopParts tangents = loop;;) {
    tangents.set_results(transforms.jvp(loop.results(), parameters, moving[parameters]));
    bool settled = true;
    for (const Link& carry : tangents.carries) {
      if (!is_set(carry.next) || is_set(moving[carry.parameter])) continue;
      moving[carry.parameter] = placeholder(type_of(carry.parameter));
      settled = false;
    }
    if (settled) return tangents;
  }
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

// A sum of stacks is taken inside the loop, which may reach few of their rows.
Var item_of_sum(const Var& rows, LoopParts& loop) {
  if (!is_function(op_of(rows), Fn::add)) return loop.add_sequence(rows);
  const Var first = item_of_sum(operands_of(rows)[0], loop);
  return first + item_of_sum(operands_of(rows)[1], loop);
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

// Tangents ride beside the carries, in a second loop, so forward mode keeps no history. That loop keeps the first one's
// outputs too. Nothing reads them, and `prune` drops them, but they show a transpose which work is the forward pass.
Vars Loop::jvp(const Jvp& given) const {
  LoopParts loop(*this, given.x);
  // The residuals will be chosen among the values inside any composite.
  loop.set_results(without_composites(loop.results()));
  ValueMap<Var> moving;
  for (const Link& link : loop.links())
    if (is_set(given.dx[link.position])) moving[link.parameter] = placeholder(type_of(link.parameter));
  const LoopParts tangents = settle_tangents(loop, moving, given.transforms);

  LoopParts joint = loop;
  const auto moves = [&](const Link& link) { return is_set(moving[link.parameter]); };
  for (const Link& carry : tangents.carries) {
    const Type& type = type_of(carry.parameter);
    if (moves(carry))
      joint.carries.push_back(
          {moving[carry.parameter], or_zeros(given.dx[carry.position], type), or_zeros(carry.next, type)});
  }
  for (const auto group : {&LoopParts::sequences, &LoopParts::captured})
    for (const Link& link : loop.*group)
      if (moves(link)) (joint.*group).push_back({moving[link.parameter], given.dx[link.position]});
  std::ranges::copy_if(tangents.outputs, std::back_inserter(joint.outputs), is_set);

  const LoopParts::Outputs made = joint.emit();
  auto next_carry = made.carries.begin() + std::ssize(loop.carries);
  auto next_stack = made.stacked.begin() + std::ssize(loop.outputs);
  Vars dy{Var()};  // The count of steps has none.
  for (const Link& carry : loop.carries) dy.push_back(moves(carry) ? *next_carry++ : Var());
  for (const Var& tangent : tangents.outputs) dy.push_back(is_set(tangent) ? *next_stack++ : Var());
  return dy;
}

// Splits a loop that is linear in some of its links. The part that is not linear runs forwards and stacks residuals;
// the rest runs transposed and backwards. For h' = tanh(w * h + x[t]), whose tangent is
// dh' = (1 - h' * h') * (w * dh + dw * h + dx[t]):
//
//     forward    h0 -> h1 -> h2     stacks h and h'
//     backward   g0 <- g1 <- g2     s = (1 - h' * h') * g',  g = w * s
//
//     a linear carry, dh            becomes a carry, g
//     a linear sequence, dx         becomes a stacked output, s
//     a linear captured value, dw   becomes a carry that adds up h * s
//     a linear stacked output       becomes a sequence of its cotangent's rows
Vars Loop::transpose(const Transposing& given) const {
  const LoopParts loop(*this, given.x);
  ValueMap<bool> linear = loop.linear_values(given.linear);
  if (given.linear[0] || linear[loop.keep_going]) fail_not_linear("the condition of a loop");
  const auto is_linear = [&](const Link& link) { return linear[link.parameter]; };
  LoopParts forward = loop;
  for (Links* group : {&forward.carries, &forward.sequences, &forward.captured}) std::erase_if(*group, is_linear);
  // A bound that stands for "none" would give the history more elements than a type can have.
  constexpr std::int64_t longest_history = std::int64_t{1} << 34;
  if (loop.stops_early() && loop.sequences.empty() && loop.outputs.empty() && length.known() > longest_history)
    forward.shorten_to(longest_history);
  LoopParts backward(forward.length, !reverse, loop.steps);

  Vars seeds{Var()};  // For each result of the body. The condition has none.
  for (const Link& carry : loop.carries) {
    const Var& last = given.cotangents[carry.position];
    seeds.push_back(is_linear(carry) ? backward.add_carry(or_zeros(last, type_of(carry.parameter))) : Var());
  }
  const Vars of_stacks = loop.sorted_out(given.cotangents).stacked;
  for (const Var& rows : of_stacks)
    seeds.push_back(!is_set(rows)          ? Var()
                    : loop.runs_all_rows() ? backward.add_sequence(rows)
                                           : item_of_sum(rows, backward));
  Vars linear_parameters = parameters_of(loop.links());
  std::erase_if(linear_parameters, [&](const Var& parameter) { return !linear[parameter]; });
  ValueMap<Var> cotangent_of;
  cotangent_of.set(linear_parameters, given.transforms.transpose(body.results, seeds, linear_parameters));

  // The links whose cotangents the backward loop carries, and those whose cotangents it stacks, in its own order.
  Links carried, stacked;
  for (const Link& carry : loop.carries) {
    if (!is_linear(carry)) continue;
    backward.carries[carried.size()].next = or_zeros(cotangent_of[carry.parameter], type_of(carry.parameter));
    carried.push_back(carry);
  }
  for (const Link& sequence : loop.sequences) {
    if (!is_set(cotangent_of[sequence.parameter])) continue;
    backward.outputs.push_back(cotangent_of[sequence.parameter]);
    stacked.push_back(sequence);
  }
  for (const Link& value : loop.captured) {
    if (!is_set(cotangent_of[value.parameter])) continue;
    const Var total = backward.add_carry(zeros_of(type_of(value.parameter)));
    backward.carries.back().next = total + cotangent_of[value.parameter];
    carried.push_back(value);
  }

  ValueMap<bool> needs_carry = dependents(backward.results(), parameters_of(forward.carries));
  backward.set_results(with_reads_apart(backward.results(), parameters_of(backward.links()),
                                        [&](const Var& value) { return needs_carry[value]; }));
  Vars forward_results = loop.results();
  std::erase_if(forward_results, [&](const Var& result) { return linear[result]; });
  forward.outputs = residuals_of(backward, forward_results, parameters_of(forward.carries));
  const LoopParts::Outputs history = forward.emit();
  Vars remembered;
  for (const Var& rows : history.stacked) remembered.push_back(backward.add_sequence(rows));
  backward.set_results(substitute(backward.results(), forward.outputs, remembered));
  backward.steps = history.steps;
  backward.sequences = joined(backward.sequences, forward.sequences);
  backward.captured = forward.captured;

  const LoopParts::Outputs made = backward.emit();
  Vars cotangents(given.x.size());
  for (std::size_t i = 0; i < carried.size(); ++i) cotangents[carried[i].position] = made.carries[i];
  for (std::size_t i = 0; i < stacked.size(); ++i) cotangents[stacked[i].position] = made.stacked[i];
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
