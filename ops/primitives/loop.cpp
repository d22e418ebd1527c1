// What a loop is. Its derivatives and batching are in loop_rules.cpp.
#include "ops/primitives/loop.hpp"

#include "core/array.hpp"
#include "graph/evaluator.hpp"
#include "ops/primitives/check_steps.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

Vars column_of(const LoopParts::Links& links, Var LoopParts::Link::* member) {
  Vars column;
  for (const LoopParts::Link& link : links) column.push_back(link.*member);
  return column;
}

Tensor row_of(const Tensor& stack, std::int64_t position) {
  return stack.slice(0, position, position + 1).reshape(part_of(stack.shape(), 1));
}

}  // namespace

Vars parameters_of(const LoopParts::Links& links) { return column_of(links, &LoopParts::Link::parameter); }
Vars operands_of(const LoopParts::Links& links) { return column_of(links, &LoopParts::Link::operand); }
Vars nexts_of(const LoopParts::Links& links) { return column_of(links, &LoopParts::Link::next); }

LoopParts::LoopParts(const Dim& rows, bool downwards, const Var& step_count)
    : length(rows), reverse(downwards), steps(step_count), keep_going(full(1.0, {boolean, {}})) {}

LoopParts::LoopParts(const Loop& loop, const Vars& operands)
    : length(loop.length), reverse(loop.reverse), steps(operands[0]) {
  for (int i = 0; i < std::ssize(loop.body.parameters); ++i) {
    Links& group = i < loop.carries ? carries : i < loop.carries + loop.sequences ? sequences : captured;
    group.push_back({at(loop.body.parameters, i), at(operands, i + 1), {}, static_cast<std::size_t>(i) + 1});
  }
  set_results(loop.body.results);
}

const Var& LoopParts::add_carry(const Var& initial) {
  return carries.emplace_back(Link{placeholder(type_of(initial), initial.name()), initial}).parameter;
}

const Var& LoopParts::add_sequence(const Var& sequence) {
  const Var item = placeholder({sequence.dtype(), part_of(sequence.shape(), 1)}, sequence.name());
  return sequences.emplace_back(Link{item, sequence}).parameter;
}

const Var& LoopParts::add_captured(const Var& value) {
  return captured.emplace_back(Link{placeholder(type_of(value), value.name()), value}).parameter;
}

bool LoopParts::runs_all_rows() const {
  const Full* count = made_by<Full>(steps);
  return !stops_early() && count != nullptr && count->value == Scalar(length);
}

Vars LoopParts::results() const { return joined(joined(Vars{keep_going}, nexts_of(carries)), outputs); }

void LoopParts::set_results(const Vars& results) {
  keep_going = results[0];
  for (std::size_t i = 0; i < carries.size(); ++i) carries[i].next = results[i + 1];
  outputs = part_of(results, 1 + carries.size());
}

LoopParts::Outputs LoopParts::sorted_out(const Vars& of_outputs) const {
  return {of_outputs[0], part_of(of_outputs, 1, carries.size()), part_of(of_outputs, 1 + carries.size())};
}

Var first_rows_of(const Var& sequence, const Dim& rows) {
  if (sequence.dim(0) == rows) return sequence;
  return made_by<Iota>(sequence) != nullptr ? arange(rows) : narrowed(sequence, 0, 0, rows);
}

void LoopParts::shorten_to(const Dim& rows) {
  const CheckSteps check{rows, true};
  length = rows;
  for (Link& sequence : sequences) sequence.operand = first_rows_of(sequence.operand, rows);
  if (stops_early()) {
    const Var count = add_carry(zeros({}, i64));
    carries.back().next = count + 1;
    keep_going = tenon::emit(check, {keep_going, carries.back().next});
  } else {
    steps = where(tenon::emit(check, {steps > full(rows, type_of(steps)), steps}), 0, steps);
  }
}

LoopParts::Outputs LoopParts::emit() const {
  ValueMap<bool> used;
  for (const NodePtr& node : topological_order(results())) used[*node] = true;
  LoopParts lean = *this;
  for (Links* group : {&lean.sequences, &lean.captured})
    std::erase_if(*group, [&](const Link& link) { return !used[link.parameter]; });
  const Loop loop{{parameters_of(lean.links()), results()},
                  length,
                  static_cast<int>(carries.size()),
                  static_cast<int>(lean.sequences.size()),
                  reverse};
  Outputs made = sorted_out(emit_all(loop, joined(Vars{steps}, operands_of(lean.links()))));
  if (!stops_early()) made.steps = steps;
  return made;
}

Types Loop::infer(const Vars& x) const {
  const auto stacked = [&](const Var& row) { return Type{row.dtype(), joined(Shape{length}, row.shape())}; };
  const LoopParts parts(*this, x);
  Types types{{i64, {}}};
  require_type(parts.steps, types[0], "the number of steps");
  require_type(parts.keep_going, {boolean, {}}, "the condition");
  for (const LoopParts::Link& carry : parts.carries) {
    require_type(carry.operand, type_of(carry.parameter), "the initial carry");
    require_type(carry.next, type_of(carry.parameter), fmt::format("after a step, carry {}", types.size() - 1));
    types.push_back(type_of(carry.parameter));
  }
  for (const LoopParts::Link& link : parts.sequences) require_type(link.operand, stacked(link.parameter), "a sequence");
  for (const LoopParts::Link& link : parts.captured)
    require_type(link.operand, type_of(link.parameter), "a captured value");
  for (const Var& output : parts.outputs) types.push_back(stacked(output));
  return types;
}

void Loop::check(const Form& form) const {
  form.operands(body.parameters.size() + 1);
  form.require(carries >= 0 && sequences >= 0 && sequences <= std::ssize(body.parameters) - carries &&
                   carries < std::ssize(body.results) && !is_negated(length),
               "a body that takes its carries and items, and gives a condition and the next carries");
}

void Loop::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  for (const Tensor& output : y) copy_elements(output, Tensor::zeros(output.shape(), output.dtype()));
  const std::int64_t steps = std::min(x[0].item<std::int64_t>(), extent_of(length));
  Tensors arguments = part_of(x, 1);
  std::int64_t& done = y[0].data<std::int64_t>()[0];
  for (bool going = true; going && done < steps; ++done) {
    const std::int64_t position = reverse ? steps - 1 - done : done;
    for (int i = carries; i < carries + sequences; ++i) at(arguments, i) = row_of(at(x, i + 1), position);
    const Tensors results = evaluator.evaluate(body, arguments);
    going = results[0].item<bool>();
    for (int i = 0; i < carries; ++i) at(arguments, i) = at(results, i + 1);
    for (int i = carries + 1; i < std::ssize(y); ++i) copy_elements(row_of(at(y, i), position), at(results, i));
  }
  for (int i = 0; i < carries; ++i) copy_elements(at(y, i + 1), at(arguments, i));
}

}  // namespace tenon
