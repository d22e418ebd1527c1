#include "ops/custom_rules.hpp"

#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/custom_rop.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/primitives/custom/transposed.hpp"
#include "ops/primitives/views.hpp"
#include "ops/tracing.hpp"

namespace tenon {
namespace {

Vars stopped(const Vars& values) {
  Vars all;
  for (const Var& value : values) all.push_back(emit(StopGradient{}, {value}));
  return all;
}

}  // namespace

Vars with_rops(const Formula& f, const DerivativeRule& rop, const Vars& x) {
  const Vars inputs = hardened(x), held = stopped(inputs);
  const Vars stand_ins = placeholders_for(inputs), tangents = placeholders_for(inputs);
  // The rule alone gives the derivative in x, even if f captured x itself.
  const Trace of_value;
  Vars y = hardened(f(held));
  if (y.empty()) fail<ShapeError>("the function returns no value");
  const Vars outer = of_value.captured_by(y, joined(inputs, held));
  const Vars given = joined(joined(inputs, held), outer);
  const Vars again = substitute(y, given, joined(joined(stand_ins, stand_ins), outer));
  y = substitute(y, given, joined(joined(held, held), outer));

  const Vars results = placeholders_for(y), parameters = joined(results, stand_ins);
  const Trace of_rule;
  const Vars dy = checked_derivatives(rop(stand_ins, results, tangents), y, "the R-op", "result");
  const Vars captured = joined(outer, of_rule.captured_by(dy, joined(joined(parameters, tangents), outer)));
  const Body rule = closed_over(joined(dy, again), joined(joined(parameters, captured), tangents));
  return outputs_of(make_node(make_op(CustomRop{rule, static_cast<int>(x.size()), y.size() > 1}),
                              joined(joined(y, inputs), captured)));
}

Var with_rop(const std::function<Var(const Vars&)>& f,
             const std::function<Var(const Vars&, const Var&, const Vars&)>& rop, const Vars& x) {
  // Unlike one of a list, a lone tangent may not be left empty.
  const auto rule = [&](const Vars& v, const Vars& y, const Vars& dv) { return Vars{adapted(rop(v, y[0], dv), y[0])}; };
  return with_rops([&](const Vars& v) { return Vars{f(v)}; }, rule, x)[0];
}

Vars with_lop(const Formula& f, const DerivativeRule& lop, const Vars& x) {
  const auto rop = [&](const Vars& v, const Vars& y, const Vars& dv) {
    const Vars cotangents = placeholders_for(y);
    const Trace trace;
    const Vars pulled = checked_derivatives(lop(v, y, cotangents), v, "the reverse rule", "operand");
    const Vars known = trace.captured_by(pulled, cotangents);
    return emit_all(Transposed{closed_over(pulled, joined(known, cotangents))}, joined(known, dv));
  };
  return with_rops(f, rop, x);
}

Vars with_derivative_of(const std::function<Vars(const Vars&, const Vars&, const Vars&)>& proxy, const Vars& y,
                        const Vars& x) {
  // To the op, `held` are the inputs, with a rule of zero, and x is captured.
  const Vars results = placeholders_for(y), held = placeholders_for(x), moving = placeholders_for(x);
  const Body rule{joined(joined(results, held), joined(moving, placeholders_for(x))),
                  joined(or_zeros_like(Vars(y.size()), y), proxy(results, held, moving))};
  return emit_all(CustomRop{rule, static_cast<int>(x.size()), true}, joined(stopped(y), joined(x, x)));
}

}  // namespace tenon
