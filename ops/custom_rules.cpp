#include "ops/custom_rules.hpp"

#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom.hpp"
#include "ops/primitives/views.hpp"
#include "ops/tracing.hpp"

namespace tenon {

Var with_rop(const std::function<Var(const Vars&)>& f,
             const std::function<Var(const Vars&, const Var&, const Vars&)>& rop, const Vars& x) {
  const Vars inputs = hardened(x);
  Vars stopped, stand_ins, tangents;
  for (const Var& value : inputs) {
    stopped.push_back(emit(StopGradient{}, {value}));
    stand_ins.push_back(placeholder(type_of(value), value.name()));
    tangents.push_back(placeholder(type_of(value)));
  }
  // The rule alone gives the derivative in x, even if f captured x itself.
  const Trace of_value;
  Var y = hardened(f(stopped));
  const Vars outer = of_value.captured_by({y}, joined(inputs, stopped));
  const Vars given = joined(joined(inputs, stopped), outer);
  const Var again = substitute({y}, given, joined(joined(stand_ins, stand_ins), outer))[0];
  y = substitute({y}, given, joined(joined(stopped, stopped), outer))[0];

  Vars parameters = joined(Vars{placeholder(type_of(y))}, stand_ins);
  const Trace of_rule;
  const Var dy = adapted(rop(stand_ins, parameters[0], tangents), y);
  require_type(dy, type_of(y), "the result of the R-op");
  const Vars captured = joined(outer, of_rule.captured_by({dy}, joined(joined(parameters, tangents), outer)));
  const Body rule = closed_over({dy, again}, joined(joined(parameters, captured), tangents));
  return emit(CustomRop{rule, static_cast<int>(x.size())}, joined(joined(Vars{y}, inputs), captured));
}

}  // namespace tenon
