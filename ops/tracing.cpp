#include "ops/tracing.hpp"

#include "graph/leaves.hpp"
#include "graph/traverse.hpp"
#include "ops/draws.hpp"

namespace tenon {
namespace {

thread_local int open_callbacks = 0, open_control_flow = 0;

}  // namespace

Vars Trace::captured_by(const Vars& results, const Vars& parameters) const {
  ValueMap<bool> listed;
  listed.fill(parameters, true);
  Vars captured;
  topological_order(results, [&](const Var& value) {
    const bool is_old = id_of(value) <= start_;
    if (!is_old && !op_of(value).is<Input, Shared>() && !is_draw_key(value)) return false;
    if (!std::exchange(listed[value], true)) captured.push_back(value);
    return true;
  });
  return captured;
}

Vars Trace::drawing_anew_at(const Var& index, const Vars& results) const {
  Vars keys, indexed;
  for (const Var& value : captured_by(results)) {
    if (id_of(value) <= start_ || !is_draw_key(value)) continue;
    const Site site(node_of(value)->origin);
    keys.push_back(value);
    indexed.push_back(hashed(value, index));
  }
  return keys.empty() ? results : substitute(results, keys, indexed);
}

Nesting::Nesting() {
  if (open_callbacks == deepest) fail<LimitError>("bodies nest over the limit of {} deep; is one recursive?", deepest);
  ++open_callbacks;
}
Nesting::~Nesting() { --open_callbacks; }

InControlFlow::InControlFlow() { ++open_control_flow; }
InControlFlow::~InControlFlow() { --open_control_flow; }
bool InControlFlow::now() { return open_control_flow > 0; }

}  // namespace tenon
