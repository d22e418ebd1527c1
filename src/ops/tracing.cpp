#include "ops/tracing.hpp"

#include "graph/leaves.hpp"
#include "graph/traverse.hpp"

namespace tenon {
namespace {

thread_local Vars draw_indices;
thread_local int open_callbacks = 0, open_branches = 0;

}  // namespace

Vars Trace::captured_by(const Vars& results, const Vars& parameters) const {
  ValueMap<bool> listed;
  listed.fill(parameters, true);
  Vars captured;
  topological_order(results, [&](const Var& value) {
    const bool is_old = id_of(value) <= start_;
    if (!is_old && made_by<Input>(value) == nullptr && made_by<Shared>(value) == nullptr) return false;
    if (!std::exchange(listed[value], true)) captured.push_back(value);
    return true;
  });
  return captured;
}

Nesting::Nesting() {
  if (open_callbacks == deepest) fail<LimitError>("bodies nest over the limit of {} deep; is one recursive?", deepest);
  ++open_callbacks;
}
Nesting::~Nesting() { --open_callbacks; }

InBranch::InBranch() { ++open_branches; }
InBranch::~InBranch() { --open_branches; }
bool InBranch::now() { return open_branches > 0; }

DrawIndex::DrawIndex(const Var& index) { draw_indices.push_back(index); }
DrawIndex::~DrawIndex() { draw_indices.pop_back(); }
const Vars& DrawIndex::enclosing() { return draw_indices; }

}  // namespace tenon
