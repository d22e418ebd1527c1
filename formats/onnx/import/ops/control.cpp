// If, Scan and Loop.
#include <tenon/control.hpp>

#include "formats/onnx/import/importer.hpp"
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

// A loop that cannot be one of Tenon's, as when a carry grows, is written out if it has no more steps than this.
constexpr std::int64_t most_unrolled_steps = 1024;

Values run(const Call& call, std::string_view body, const Values& arguments) {
  return call.importer.call_body(call.subgraph(body), call.scope.inner(), arguments);
}

Var tensor_in(const Value& value) {
  if (!std::holds_alternative<Var>(value)) refuse("a result of its body is not a tensor");
  return std::get<Var>(value);
}

Vars tensors_in(const Values& values) {
  Vars tensors;
  for (const Value& value : values) tensors.push_back(tensor_in(value));
  return tensors;
}

// Only an extent that is named on both sides is equated. A carry of [1] that becomes [n] does not mean that n is 1.
Var shaped_like(Var x, const Var& model) {
  for (int axis = 0; axis < x.rank() && x.rank() == model.rank(); ++axis)
    if (!x.dim(axis).known() && !model.dim(axis).known()) x = agreeing(x, axis, model.dim(axis));
  return matched_to(x, model.shape());
}

Values branch(const Call& call) {
  const Var test = reshaped(call[0], {});
  if (const std::optional<bool> known = call.folded_truth(test))
    return run(call, *known ? "then_branch" : "else_branch", {});
  Vars first;
  const auto otherwise = [&] {
    Vars second = tensors_in(run(call, "else_branch", {}));
    for (std::size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
      second[i] = matched_to(second[i], first[i].shape());
      if (type_of(second[i]) != type_of(first[i]))
        refuse("its sides give {} and {}, and which one runs is not known before a call", str(type_of(first[i])),
               str(type_of(second[i])));
    }
    return second;
  };
  return values_of(cond(test, [&] { return first = tensors_in(run(call, "then_branch", {})); }, otherwise));
}

// Scan's attributes have an entry for each of its sequences, or for each of its stacked outputs.
std::int64_t entry_of(const Call& call, std::string_view name, std::size_t index, std::size_t count) {
  const Extents entries = call.integers(name, Extents(count, 0));
  if (entries.size() != count) refuse("its attribute \"{}\" needs {} entries", name, count);
  return entries[index];
}

Values scan_of(const Call& call) {
  if (call.opset < 9) refuse("Tenon takes it from opset 9 on");
  const auto count = static_cast<std::size_t>(call.count("num_scan_inputs"));
  if (count > call.input_count()) refuse("it scans more inputs than it has");
  const std::size_t carries = call.input_count() - count;
  Vars sequences = call.tensors(carries);
  for (std::size_t i = 0; i < count; ++i) {
    Var& sequence = sequences[i];
    sequence = moved_axis(sequence, axis_of(as_axis(entry_of(call, "scan_input_axes", i, count)), sequence), 0);
    sequence = agreeing(sequence, 0, sequences[0].dim(0));
    if (entry_of(call, "scan_input_directions", i, count) != 0) sequence = flip(sequence, 0);
  }
  const auto step = [&](const Vars& carry, const Vars& items) {
    Vars results = tensors_in(run(call, "body", values_of(joined(carry, items))));
    if (results.size() < carries) refuse("its body has too few outputs");
    for (std::size_t i = 0; i < carries; ++i) results[i] = shaped_like(results[i], carry[i]);
    return Step{part_of(results, 0, carries), part_of(results, carries)};
  };
  auto [last, outputs] = scan(step, part_of(call.tensors(), 0, carries), sequences);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Var& output = outputs[i];
    if (entry_of(call, "scan_output_directions", i, outputs.size()) != 0) output = flip(output, 0);
    output = moved_axis(output, 0, axis_of(as_axis(entry_of(call, "scan_output_axes", i, outputs.size())), output));
  }
  return values_of(joined(last, outputs));
}

// ONNX's Loop runs while a count is below a limit and a condition holds. It becomes the first of these that fits:
// a scan, if the count alone ends it; a while_loop, if it stacks nothing; or its steps, written out.
class LoopTranslation {
 public:
  explicit LoopTranslation(const Call& call) : call_(call) {
    for (std::size_t input = 2; input < call.input_count(); ++input) initial_.push_back(call.value(input));
    if (call.subgraph("body").outputs.size() < 1 + initial_.size()) refuse("its body has too few outputs");
    if (const auto limit = call.has(0) ? call.folded(reshaped(call[0], {})) : std::nullopt)
      limit_ = max_of(limit->front(), 0);
  }

  Values results() const {
    const std::optional<std::int64_t> steps = limit_ ? limit_->known() : std::nullopt;
    if (!steps || *steps > most_unrolled_steps) return as_loop();
    std::vector<std::string>& refusals = call_.importer.refusals;
    const std::size_t refused_before = refusals.size();
    if (std::optional<Values> values = attempted([&] { return as_loop(); })) return *values;
    refusals.resize(refused_before);
    return unrolled(*steps);
  }

 private:
  // Thrown out of the scan's body, once that shows that it may stop the loop.
  struct StopsEarly : std::exception {};

  struct Pass {
    Var goes_on;
    Values carries;
    Vars outputs;
  };

  static std::optional<Values> attempted(FunctionRef<Values()> translate) {
    try {
      return translate();
    } catch (const Error&) {
      return std::nullopt;
    } catch (const AlreadyRefused&) {
      return std::nullopt;
    }
  }

  static Var truth() { return scalar(1.0, boolean); }
  Var starts() const { return call_.has(1) ? reshaped(call_[1], {}) : truth(); }

  Pass pass(const Var& count, const Values& carries) const {
    const Values results = run(call_, "body", joined(Values{count, truth()}, carries));
    return {call_.has(1) ? reshaped(tensor_in(results[0]), {}) : truth(), part_of(results, 1, carries.size()),
            tensors_in(part_of(results, 1 + carries.size()))};
  }

  // Tenon's loops carry only the tensors. What a step appends to a sequence is one more output.
  Vars initial_tensors() const {
    Vars tensors;
    for (const Value& value : initial_)
      if (!std::holds_alternative<Sequence>(value)) tensors.push_back(tensor_in(value));
    return tensors;
  }

  Pass traced_pass(const Var& count, const Vars& tensors) const {
    Values carries;
    for (auto tensor = tensors.begin(); const Value& value : initial_)
      carries.push_back(std::holds_alternative<Sequence>(value) ? Value(Sequence{.carry = carries.size()}) : *tensor++);
    const Pass made = pass(count, carries);
    Pass traced{made.goes_on, {}, made.outputs};
    for (std::size_t i = 0; i < carries.size(); ++i) {
      if (const auto* before = std::get_if<Var>(&carries[i])) {
        traced.carries.emplace_back(shaped_like(tensor_in(made.carries[i]), *before));
        continue;
      }
      const auto* appended = std::get_if<Sequence>(&made.carries[i]);
      if (appended == nullptr || appended->carry != i || appended->items.size() != 1 ||
          is_set(std::get<Sequence>(initial_[i]).stacked))
        refuse("Tenon carries a sequence only if each step appends one item");
      traced.outputs.push_back(appended->items[0]);
    }
    return traced;
  }

  Values as_loop() const {
    // Exporters write a huge limit for none.
    const bool is_counted = limit_ && !is_nonnegative(*limit_ - std::numeric_limits<std::int32_t>::max());
    if (!is_counted || call_.folded_truth(starts()) != true) return as_while_loop();
    try {
      return as_scan(*limit_);
    } catch (const StopsEarly&) {
      return as_while_loop();
    }
  }

  Values as_scan(const Dim& steps) const {
    const auto step = [&](const Vars& tensors, const Vars& count) {
      const Pass made = traced_pass(count[0], tensors);
      if (call_.folded_truth(made.goes_on) != true) throw StopsEarly();
      return Step{tensors_in(made.carries), made.outputs};
    };
    const Step run = scan(step, initial_tensors(), {arange(steps)});
    const std::size_t own_outputs = run.outputs.size() - (initial_.size() - run.carry.size());
    Values results = initial_;
    std::size_t carry = 0, appended = own_outputs;
    for (Value& result : results) {
      if (auto* sequence = std::get_if<Sequence>(&result)) {
        sequence->stacked = run.outputs[appended++];
      } else {
        result = run.carry[carry++];
      }
    }
    return joined(results, values_of(part_of(run.outputs, 0, own_outputs)));
  }

  // The count and the condition are the first two carries.
  Values as_while_loop() const {
    const auto keep_going = [&](const Vars& state) {
      return call_.has(0) ? state[1] & (state[0] < reshaped(call_[0], {})) : state[1];
    };
    const auto step = [&](const Vars& state) {
      const Pass made = traced_pass(state[0], part_of(state, 2));
      if (!made.outputs.empty()) refuse("the length of what it stacks is not known before a call");
      return joined(Vars{state[0] + 1, made.goes_on}, tensors_in(made.carries));
    };
    const std::int64_t most = call_.importer.options.max_loop_steps;
    const Vars last = while_loop(keep_going, step, joined(Vars{scalar(0.0, i64), starts()}, initial_tensors()),
                                 limit_ ? std::min(most, limit_->known().value_or(most)) : most, {.must_finish = true});
    return values_of(part_of(last, 2));
  }

  Values unrolled(std::int64_t steps) const {
    Pass made{starts(), initial_, {}};
    std::vector<Vars> stacked(call_.subgraph("body").outputs.size() - 1 - initial_.size());
    for (std::int64_t step = 0; step < steps; ++step) {
      const std::optional<bool> goes_on = call_.folded_truth(made.goes_on);
      // Only a real loop can do this, so let it say why it cannot.
      if (!goes_on) return as_loop();
      if (!*goes_on) break;
      made = pass(scalar(Dim(step), i64), made.carries);
      for (std::size_t i = 0; i < stacked.size(); ++i) stacked[i].push_back(expand_dims(made.outputs[i], 0));
    }
    for (const Vars& rows : stacked) made.carries.emplace_back(concatenated(rows, 0));
    return made.carries;
  }

  const Call& call_;
  Values initial_;
  std::optional<Dim> limit_;
};

}  // namespace

Translations control_ops() {
  return {
      {"If", branch, "then_branch else_branch"},
      {"Scan", scan_of,
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
      {"Loop", [](const Call& call) { return LoopTranslation(call).results(); }, "body"},
  };
}

}  // namespace tenon::onnx
