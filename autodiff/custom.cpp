// The public ways to change a derivative, or what it stores.
#include <tenon/autodiff.hpp>

#include "graph/traverse.hpp"
#include "ops/custom_rules.hpp"
#include "ops/primitives/branch.hpp"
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
  return with_rop([&](const Vars& values) { return call_back(f, values); },
                  [&](const Vars& values, const Var& y, const Vars& dx) { return call_back(rop, values, y, dx); }, x);
}

}  // namespace tenon
