// The public handle on a compiled graph.
#include "core/threads.hpp"
#include "graph/text.hpp"
#include "runtime/arguments.hpp"
#include "runtime/compiled.hpp"

namespace tenon {

Function compile(const Vars& inputs, const Vars& outputs, CompileOptions options, Location where) {
  const Site site("compile", where);
  Function function;
  Access::compiled(function) = std::make_shared<Compiled>(inputs, outputs, options);
  return function;
}

Tensor eval(const Var& output, Location where) { return compile({}, {output}, {}, where)()[0]; }

Compiled& Function::compiled() const {
  if (!compiled_) throw Error("the Function is empty: it was default-constructed or moved from");
  return *compiled_;
}

void Function::run(std::span<const Tensor> arguments, Tensors& results) const { compiled().run(arguments, results); }

Tensors Function::operator()(const Tensors& arguments) const {
  Tensors results;
  run(arguments, results);
  return results;
}

Tensors Function::call(std::initializer_list<Argument> arguments) const {
  const Vars& inputs = compiled().inputs();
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

Vars Function::state() const { return compiled().state(); }

std::string Function::text(const Tensors& arguments) const {
  return to_text(compiled().plan_for(arguments)->program.body);
}

std::vector<Firing> Function::trace(const Tensors& arguments) const {
  std::vector<Firing> firings;
  compiled().optimised_for(arguments, [&](const RewriteEvent& event) {
    const std::string reason = event.reason.empty() ? "" : fmt::format(", since {}", event.reason);
    firings.push_back({std::string(event.pass), std::string(event.rule), to_expression(event.before),
                       to_expression(event.after) + reason});
    return true;
  });
  return firings;
}

std::int64_t Function::kernel_count(const Tensors& arguments) const {
  return compiled().plan_for(arguments)->program.kernel_count;
}

std::int64_t Function::workspace_bytes(const Tensors& arguments) const {
  return compiled().plan_for(arguments)->program.bytes_for(thread_count());
}

}  // namespace tenon
