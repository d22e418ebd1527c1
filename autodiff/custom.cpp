// The public ways to change a derivative, or what it stores.
#include <tenon/autodiff.hpp>

#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom.hpp"
#include "ops/primitives/views.hpp"
#include "ops/tracing.hpp"

namespace tenon {

Vars recompute(const std::function<Vars(const Vars&)>& f, const Vars& x, Location where) {
  const Site site("recompute", where, x);
  const Trace trace;
  const Vars results = hardened(call_back(f, x)), captured = trace.captured_by(results);
  return emit_all(Branch{{closed_over(results, captured)}}, captured);
}

Var stop_gradient(Operand x) {
  const Site site("stop_gradient", x);
  return emit(StopGradient{}, {*x});
}

Var custom_rop(const std::function<Var(const Vars&)>& f,
               const std::function<Var(const Vars&, const Var&, const Vars&)>& rop, const Vars& x, Location where) {
  const Site site("custom_rop", where, x);
  const Vars inputs = hardened(x);
  Vars stopped, stand_ins, tangents;
  for (const Var& value : inputs) {
    stopped.push_back(stop_gradient(value));
    stand_ins.push_back(placeholder(type_of(value), value.name()));
    tangents.push_back(placeholder(type_of(value)));
  }
  // The rule alone gives the derivative in x, even if f captured x itself.
  const Trace of_value;
  Var y = hardened(call_back(f, stopped));
  const Vars outer = of_value.captured_by({y}, joined(inputs, stopped));
  const Vars given = joined(joined(inputs, stopped), outer);
  const Var again = substitute({y}, given, joined(joined(stand_ins, stand_ins), outer))[0];
  y = substitute({y}, given, joined(joined(stopped, stopped), outer))[0];

  Vars parameters = joined(Vars{placeholder(type_of(y))}, stand_ins);
  const Trace of_rule;
  const Var dy = adapted(call_back(rop, stand_ins, parameters[0], tangents), y);
  require_type(dy, type_of(y), "the result of the R-op");
  const Vars captured = joined(outer, of_rule.captured_by({dy}, joined(joined(parameters, tangents), outer)));
  const Body rule = closed_over({dy, again}, joined(joined(parameters, captured), tangents));
  return emit(CustomRop{rule, static_cast<int>(x.size())}, joined(joined(Vars{y}, inputs), captured));
}

}  // namespace tenon
