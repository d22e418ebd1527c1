// The public loops and branches, which make bodies of their callbacks.
#include <tenon/control.hpp>

#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/check_steps.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/tracing.hpp"

namespace tenon {
namespace {

Var as_predicate(const Var& value) {
  if (value.rank() != 0) fail<ShapeError>("the condition must be a scalar, but is {}", str(type_of(value)));
  return hardened(value.dtype() == boolean ? value : value != 0);
}

void set_nexts(LoopParts& loop, const Vars& nexts, std::size_t expected) {
  if (nexts.size() != expected)
    fail<ShapeError>("the body returns {} carries, but was given {}", nexts.size(), expected);
  for (std::size_t i = 0; i < nexts.size(); ++i) {
    loop.carries[i].next = adapted(nexts[i], loop.carries[i].parameter);
    require_type(loop.carries[i].next, type_of(loop.carries[i].parameter), fmt::format("after a step, carry {}", i));
  }
}

LoopParts::Outputs close_loop(LoopParts& loop, const Trace& trace) {
  // Made within the trace, a constant stays in the body, where passes can see that the loop never stops early.
  if (!loop.stops_early()) loop.keep_going = ones({}, boolean);
  const Vars captured = trace.captured_by(loop.results(), parameters_of(loop.links()));
  for (const Var& value : captured) loop.add_captured(value);
  loop.set_results(substitute(loop.results(), captured, parameters_of(loop.captured)));
  return loop.emit();
}

}  // namespace

Step scan(const std::function<Step(const Vars&, const Vars&)>& body, const Vars& initial, const Vars& sequences,
          LoopOptions options, Location where) {
  const Site site("scan", where, joined(initial, sequences));
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    if (sequences[i].rank() == 0) fail<ShapeError>("sequence {} is a scalar", i);
    if (!options.length) options.length = sequences[i].dim(0);
    if (sequences[i].dim(0) != *options.length)
      fail<ShapeError>("sequence {} has {} items, but the loop has {} steps", i, str(sequences[i].dim(0)),
                       str(*options.length));
  }
  if (!options.length) fail<ShapeError>("without a sequence, the length must be given");
  const Dim length = *options.length;
  if (is_negated(length)) fail<ShapeError>("the length {} is negative", str(length));

  LoopParts loop(length, options.reverse, full(length, {i64, {}}));
  for (const Var& value : hardened(initial)) loop.add_carry(value);
  for (const Var& sequence : hardened(sequences)) loop.add_sequence(sequence);
  const Vars items = parameters_of(loop.sequences);
  const Var position = loop.add_sequence(arange(length));
  const InControlFlow in_control_flow;
  const Trace trace;
  const Step step = call_back(body, parameters_of(loop.carries), items);
  const Vars results = trace.drawing_anew_at(position, joined(step.carry, step.outputs));
  set_nexts(loop, part_of(results, 0, step.carry.size()), initial.size());
  loop.outputs = hardened(part_of(results, step.carry.size()));
  const LoopParts::Outputs made = close_loop(loop, trace);
  return {made.carries, made.stacked};
}

Vars while_loop(const std::function<Var(const Vars&)>& keep_going, const std::function<Vars(const Vars&)>& body,
                const Vars& initial, std::int64_t max_steps, Location where) {
  return detail::while_loop_with(keep_going, body, initial, max_steps, {}, where);
}

Vars detail::while_loop_with(const std::function<Var(const Vars&)>& keep_going,
                             const std::function<Vars(const Vars&)>& body, const Vars& initial, std::int64_t max_steps,
                             WhileOptions options, Location where) {
  const Site site("while_loop", where, initial);
  if (max_steps < 0) fail<ShapeError>("max_steps is negative: {}", max_steps);
  // With a bound of 0, only the first test can fail. A loop of no length would be dropped, and that check with it.
  const bool checks_first_test = options.must_finish && max_steps == 0;
  const std::int64_t length = checks_first_test ? 1 : max_steps;
  LoopParts loop(length, false, {});
  for (const Var& value : hardened(initial)) loop.add_carry(value);
  const Vars carries = parameters_of(loop.carries);
  const Var count = loop.add_carry(zeros({}, i64));
  const InControlFlow in_control_flow;

  // The test is traced once, and used before the first step and after each.
  const Trace trace;
  const Var test = trace.drawing_anew_at(count, {as_predicate(call_back(keep_going, carries))})[0];
  const Vars outer = trace.captured_by({test}, parameters_of(loop.carries));
  const auto test_of = [&](const Vars& state, bool is_checked) {
    const Var holds = substitute({test}, joined(parameters_of(loop.carries), outer), joined(state, outer))[0];
    return is_checked ? emit(CheckSteps{max_steps}, {holds, state.back()}) : holds;
  };
  set_nexts(loop, trace.drawing_anew_at(count, call_back(body, carries)), initial.size());
  loop.carries.back().next = count + 1;
  loop.keep_going = test_of(nexts_of(loop.carries), options.must_finish);
  loop.steps = tenon::where(test_of(operands_of(loop.carries), checks_first_test), length, 0);
  return part_of(close_loop(loop, trace).carries, 0, initial.size());
}

Vars cond(Operand predicate, const std::function<Vars()>& then, const std::function<Vars()>& otherwise) {
  const Site site("cond", {{"predicate", predicate}});
  const Var test = as_predicate(*predicate);
  const Trace trace;
  const InControlFlow in_control_flow;
  Vars first = call_back(then), second = call_back(otherwise);
  if (first.size() != second.size())
    fail<ShapeError>("one side returns {} values and the other {}", first.size(), second.size());
  for (std::size_t i = 0; i < first.size(); ++i) {
    first[i] = adapted(first[i], hardened(second[i]));
    second[i] = adapted(second[i], first[i]);
  }
  return branch_on(test, first, second, trace.captured_by(joined(first, second), {test}));
}

}  // namespace tenon
