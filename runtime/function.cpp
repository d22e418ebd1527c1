// The public handle on a compiled graph.
#include <ostream>

#include "autodiff/shares/over_shares.hpp"
#include "core/threads.hpp"
#include "graph/text.hpp"
#include "graph/traverse.hpp"
#include "runtime/arguments.hpp"
#include "runtime/collected_updates.hpp"
#include "runtime/compiled.hpp"
#include "runtime/plan/text.hpp"

namespace tenon {
namespace {

Function function_of(const Vars& inputs, const Vars& outputs, const CompileOptions& options) {
  Function function;
  Access::compiled(function) = std::make_shared<Compiled>(inputs, outputs, options);
  return function;
}

}  // namespace

Function compile(const Vars& inputs, const Vars& outputs, CompileOptions options, Location where) {
  const Site site("compile", where);
  options.updates = CollectedUpdates::completed(std::move(options.updates), inputs, outputs);
  Vars values = outputs;
  for (const Update& update : options.updates) values.push_back(update.value);
  values = over_shares_of(inputs, values, std::exchange(options.ranks, {}));
  for (std::size_t i = 0; i < options.updates.size(); ++i) options.updates[i].value = values[outputs.size() + i];
  values.resize(outputs.size());
  return function_of(inputs, values, options);
}

// Not through `compile`: layers evaluate their first values, and that must not pass for compiling a Mode's updates.
Tensor eval(const Var& output, Location where) {
  const auto compiled = [&] {
    const Site site("compile", where);
    return function_of({}, {output}, {});
  };
  return compiled()()[0];
}

Compiled& compiled_of(const Function& function) {
  if (!Access::compiled(function)) throw Error("the Function is empty: it was default-constructed or moved from");
  return *Access::compiled(function);
}

void Function::run(std::span<const Tensor> arguments, Tensors& results) const {
  compiled_of(*this).run(arguments, results);
}

void Function::run_into(const Tensors& arguments, const Tensors& results) const {
  compiled_of(*this).run_into(arguments, results);
}

Tensors Function::operator()(const Tensors& arguments) const {
  Tensors results;
  run(arguments, results);
  return results;
}

Tensors Function::call(std::initializer_list<Argument> arguments) const {
  const Vars& inputs = compiled_of(*this).graph().inputs;
  require_argument_count(inputs, arguments.size());
  Tensors tensors;
  for (const Argument& argument : arguments) {
    const Var& input = inputs[tensors.size()];
    const auto as_tensor = [&]<class T>(const T& value) {
      if constexpr (std::same_as<T, Tensor>) {
        return value;
      } else {
        return number_for(input, std::conditional_t<Integer<T>, Dim, double>(value));
      }
    };
    tensors.push_back(std::visit(as_tensor, argument));
  }
  return (*this)(tensors);
}

Vars Function::state() const {
  Vars state = compiled_of(*this).state();
  if (compiled_of(*this).uses_a_group()) state.pop_back();
  return state;
}

std::string Function::text(const Tensors& arguments) const {
  const TrapsOff traps_off;
  return to_text(compiled_of(*this).plan_for(arguments)->program.body());
}

std::string Function::kernel_text(const Tensors& arguments) const {
  const TrapsOff traps_off;
  return kernels_as_text(compiled_of(*this).plan_for(arguments)->program);
}

Firing firing_of(const RewriteEvent& event, std::int64_t number) {
  return {std::string(event.pass),
          std::string(event.rule),
          to_expression(event.before),
          to_expression(event.after),
          source_of(node_of(event.before)->origin),
          std::string(event.reason),
          number};
}

std::ostream& operator<<(std::ostream& out, const Firing& firing) {
  if (firing.number >= 0) out << '#' << firing.number << ' ';
  out << firing.pass << '/' << firing.rule << ": " << firing.before;
  if (!firing.after.empty()) out << " -> " << firing.after;
  if (!firing.source.empty()) out << "\n  at " << firing.source;
  return firing.reason.empty() ? out : out << "\n  " << firing.reason;
}

std::int64_t Function::kernel_count(const Tensors& arguments) const {
  return compiled_of(*this).plan_for(arguments)->program.kernel_count;
}

std::int64_t Function::workspace_bytes(const Tensors& arguments) const {
  const std::shared_ptr<const Plan> plan = compiled_of(*this).plan_for(arguments);
  return plan->program.bytes_for(thread_count()) + plan->program.device_workspace_bytes;
}

}  // namespace tenon
