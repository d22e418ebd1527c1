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
  return with_rop(calling_back(f), calling_back(rop), x);
}

Vars custom_rop(const Formula& f, const DerivativeRule& rop, const Vars& x, Location where) {
  const Site site("custom_rop", where, x);
  return with_rops(calling_back(f), calling_back(rop), x);
}

Var custom_lop(const std::function<Var(const Vars&)>& f,
               const std::function<Vars(const Vars&, const Var&, const Var&)>& lop, const Vars& x, Location where) {
  const Site site("custom_lop", where, x);
  const auto rule = [&](const Vars& v, const Vars& y, const Vars& u) { return call_back(lop, v, y[0], u[0]); };
  return with_lop([&](const Vars& v) { return Vars{call_back(f, v)}; }, rule, x)[0];
}

Vars custom_lop(const Formula& f, const DerivativeRule& lop, const Vars& x, Location where) {
  const Site site("custom_lop", where, x);
  return with_lop(calling_back(f), calling_back(lop), x);
}

}  // namespace tenon
