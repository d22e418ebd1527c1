#include "debug/stages.hpp"

#include <tenon/debug.hpp>

#include <algorithm>
#include <chrono>

#include "autodiff/transforms.hpp"
#include "graph/text.hpp"
#include "graph/traverse.hpp"
#include "runtime/compiled.hpp"

namespace tenon {

Body after_firings(const Pipeline& pipeline, const Subject& subject, std::int64_t count) {
  return with_sizes(pipeline.replay(subject, {[&](const RewriteEvent&) { return count-- > 0; }}), subject.sizes);
}

std::vector<Firing> firings_of(const Pipeline& pipeline, const Subject& subject) {
  std::vector<Firing> firings;
  pipeline.replay(subject, {[&](const RewriteEvent& event) {
                    firings.push_back(firing_of(event, std::ssize(firings)));
                    return true;
                  }});
  return firings;
}

std::int64_t first_bad(std::int64_t good, std::int64_t bad, FunctionRef<bool(std::int64_t)> is_bad) {
  while (bad - good > 1) {
    const std::int64_t middle = good + (bad - good) / 2;
    (is_bad(middle) ? bad : good) = middle;
  }
  return bad;
}

std::vector<Firing> Function::trace(const Tensors& arguments) const {
  const TrapsOff traps_off;
  const Compiled& compiled = compiled_of(*this);
  return firings_of(compiled.pipeline(), compiled.subject_for(arguments));
}

std::vector<PassTrace> trace_passes(const Function& function, const Tensors& arguments,
                                    const std::vector<std::string>& passes) {
  const TrapsOff traps_off;
  using Clock = std::chrono::steady_clock;
  const Compiled& compiled = compiled_of(function);
  std::vector<PassTrace> traces;
  std::vector<Firing> firings;
  std::int64_t count = 0;
  Clock::time_point start = Clock::now();
  // The time that it takes to word a firing is left out.
  const auto before_firing = [&](const RewriteEvent& event) {
    const Clock::time_point paused = Clock::now();
    firings.push_back(firing_of(event, count++));
    start += Clock::now() - paused;
    return true;
  };
  const auto after_pass = [&](std::string_view name, const Body& body) {
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    const std::int64_t nodes = count_nodes(body);
    traces.push_back({std::string(name), seconds, traces.empty() ? nodes : traces.back().nodes_after, nodes,
                      std::exchange(firings, {}), graph_of(body)});
    start = Clock::now();
  };
  const Body bound = compiled.bound_for(arguments);
  const Subject subject = passes.empty() ? compiled.subject_for(arguments) : Subject{bound};
  after_pass("bind", bound);
  compiled.pipeline().replay(subject, {before_firing, after_pass, passes});
  return traces;
}

std::vector<std::string> list_passes() { return Pipeline({.device = Device::cpu()}, transforms).pass_names(); }

std::vector<RuleInfo> list_rules() {
  const Pipeline pipeline({.device = Device::cpu()}, transforms);
  std::vector<RuleInfo> rules;
  for (const auto& [pass, rule] : pipeline.rules()) {
    const char* accuracy = rule->accuracy == Accuracy::exact      ? "exact"
                           : rule->accuracy == Accuracy::rounding ? "rounding"
                                                                  : "stabilising";
    if (std::ranges::count(rules, rule->name, &RuleInfo::name) == 0)
      rules.push_back({rule->name, std::string(pass), accuracy, rule->summary});
  }
  return rules;
}

}  // namespace tenon
