// Loops and branches, as Loop and If.
#include "formats/onnx/export/rules/rules.hpp"
#include "graph/traverse.hpp"

namespace tenon::onnx::exporting {
namespace {

// How many rows a loop stacks may depend on data. Many readers, Tenon among them, need shapes that do not. So where it
// costs little, such a loop takes every step, and idles in those that it would not have taken.
bool may_idle(const LoopParts& parts) {
  constexpr double most_steps = 1024, most_elements = 1 << 24;
  const double steps = element_count({parts.length});
  double row = 0;
  for (const Var& output : parts.outputs) row += element_count(output.shape());
  return !parts.outputs.empty() && !parts.runs_all_rows() && steps <= most_steps && steps * row <= most_elements;
}

Vars with_idle_steps(LoopParts parts) {
  const std::size_t carries = parts.carries.size();
  const Var count = parts.add_carry(zeros({}, i64)), goes_on = parts.add_carry(ones({}, boolean));
  const Var position = parts.add_sequence(emit(Iota{parts.length})), steps = parts.add_captured(parts.steps);
  parts.carries[carries].next = count + 1;
  parts.carries[carries + 1].next = parts.keep_going;
  Vars idle = parameters_of(parts.carries);
  for (const Var& row : parts.outputs) idle.push_back(zeros_like(row));
  const Vars busy = joined(nexts_of(parts.carries), parts.outputs);
  parts.set_results(joined(Vars{ones({}, boolean)},
                           branch_on(goes_on & (position < steps), busy, idle, parameters_of(parts.links()))));
  parts.steps = full(parts.length, {i64, {}});
  const LoopParts::Outputs made = parts.emit();
  return joined(joined(Vars{made.carries[carries]}, part_of(made.carries, 0, carries)), made.stacked);
}

// A history has a row for each step that might have run. A loop that goes back over the steps that did reads only
// theirs, so the padding to `max_steps` is never made.
Var rows_that_are_read(const Var& sequence, const Var& steps, Lowering& lowering) {
  const NodePtr& source = node_of(sequence);
  const auto* loop = source->op->as<Loop>();
  if (loop == nullptr || !(steps.is(output_of(source)) || steps.is(source->operands[0]))) return sequence;
  const std::size_t index = Access::index(sequence);
  const LoopParts parts(*loop, to_vars(source->operands));
  const bool has_them_all = !parts.stops_early() || steps.is(output_of(source));
  if (index <= parts.carries.size() || parts.runs_all_rows() || may_idle(parts) || !has_them_all) return sequence;
  return operands_of(lowering.replacement_of(source)[index])[0];
}

// ONNX's Loop has no sequences, so its body gathers their items. It stacks the outputs in the order of the steps.
class LoopWriter {
 public:
  LoopWriter(const Loop& loop, const Given& given) : parts_(loop, given.x), lowering_(given.lowering) {
    const Var length = full(loop.length, {i64, {}});
    trips_ = parts_.runs_all_rows() ? length : clip(parts_.steps, 0, length);
    limit_ = trips_;
    // As `while_loop` makes it.
    const VarSpan choice = operands_of(parts_.steps);
    if (made_by<Where>(parts_.steps) != nullptr && loop.length.known() && uniform_value(choice[2]) == 0 &&
        uniform_value(choice[1]) == static_cast<double>(extent_of(loop.length))) {
      limit_ = length;
      starts_ = choice[0];
    }
  }

  Vars outputs() {
    const std::size_t carries = parts_.carries.size();
    if (parts_.stops_early()) {
      const Var count = parts_.add_carry(zeros({}, i64));
      parts_.carries.back().next = count + 1;
    }
    const Vars made = written_loop();
    const Var steps_run = parts_.stops_early() ? made[carries] : trips_;
    Vars results = joined(Vars{steps_run}, part_of(made, 0, carries));
    for (const Var& rows : part_of(made, parts_.carries.size())) results.push_back(in_place(rows, steps_run));
    return results;
  }

 private:
  Var item_of(const LoopParts::Link& sequence, const Var& position) {
    const Type& type = type_of(sequence.parameter);
    if (made_by<Iota>(sequence.operand) != nullptr) return position;
    if (const auto* uniform = made_by<Full>(sequence.operand)) return full(uniform->value, type);
    if (const Var same = under_broadcast(sequence.operand); same.rank() < sequence.operand.rank())
      return expanded(parts_.add_captured(same), type.shape);
    return taken(parts_.add_captured(rows_that_are_read(sequence.operand, parts_.steps, lowering_)), position, 0);
  }

  Vars written_loop() {
    const Var step = placeholder({i64, {}}), goes_on = placeholder({boolean, {}});
    const Var position = parts_.reverse ? parts_.add_captured(trips_ - 1) - step : step;
    Vars items;
    for (const LoopParts::Link& sequence : parts_.sequences) items.push_back(item_of(sequence, position));
    Body body{joined(joined(Vars{step, goes_on}, parameters_of(parts_.carries)), parameters_of(parts_.captured)),
              substitute(parts_.results(), parameters_of(parts_.sequences), items)};
    if (!parts_.stops_early()) body.results[0] = goes_on;

    OnnxOp loop{.op = "Loop", .types = types_of(nexts_of(parts_.carries)), .captured = parts_.captured.size()};
    for (const Var& row : parts_.outputs)
      loop.types.push_back({row.dtype(), joined(Shape{parts_.length}, row.shape())});
    if (loop.types.empty()) return {};
    loop.bodies["body"] = lowered(body);
    return onnx_op(loop,
                   joined(joined(Vars{limit_, starts_}, operands_of(parts_.carries)), operands_of(parts_.captured)));
  }

  // Until they are padded, the rows are fewer than their type says. So only ONNX's own ops may touch them.
  Var in_place(Var rows, const Var& steps_run) const {
    const Type type = type_of(rows);
    const Shape row = part_of(type.shape, 1);
    const Var count = reshaped(steps_run, {1});
    // After no step, a reader cannot know the named extents of a row.
    if (!is_known(row)) {
      const Var shape = parts_.runs_all_rows() ? extent_list(type.shape) : concatenate({count, extent_list(row)});
      rows = onnx_op("Reshape", {rows, shape}, type, {{"allowzero", 1}});
    }
    if (parts_.reverse) {
      const Var back = extent_list({-1}), start = extent_list({std::numeric_limits<std::int64_t>::min()});
      rows = onnx_op("Slice", {rows, back, start, axis_list({0}), back}, type);
    }
    if (parts_.runs_all_rows()) return rows;
    const Var pads = concatenate(
        {extent_list(Shape(type.shape.size(), 0)), parts_.length - count, extent_list(Shape(row.size(), 0))});
    return onnx_op("Pad", {rows, pads}, type);
  }

  LoopParts parts_;
  Lowering& lowering_;
  Var trips_;                               // How many steps run, unless the body stops them.
  Var limit_, starts_ = ones({}, boolean);  // The same, as ONNX takes it.
};

}  // namespace

Vars lower(const Loop& op, const Given& given) {
  const LoopParts parts(op, given.x);
  return may_idle(parts) ? with_idle_steps(parts) : LoopWriter(op, given).outputs();
}

Vars lower(const Branch& op, const Given& given) {
  if (op.bodies.size() == 1) return substitute(op.bodies[0].results, op.bodies[0].parameters, given.x);
  OnnxOp choice{.op = "If", .types = node_of(given.y)->types, .captured = given.x.size()};
  choice.bodies["then_branch"] = lowered(op.bodies[0]);
  choice.bodies["else_branch"] = lowered(op.bodies[1]);
  return onnx_op(choice, joined(Vars{given.x[0]}, given.x));
}

Var lower(const CheckSteps& op, const Given& given) {
  return failing_if(given.x[0], given.x[0] & (given.x[1] >= op.max_steps), "a loop does not finish within max_steps");
}

Var lower(const CheckSolver&, const Given& given) {
  return failing_if(given.x[0], given.x[0] != 0, "a solver does not converge");
}

}  // namespace tenon::onnx::exporting
