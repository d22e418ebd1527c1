#include <tenon/debug.hpp>

#include <algorithm>
#include <ostream>

#include "debug/stages.hpp"
#include "graph/text.hpp"
#include "graph/traverse.hpp"
#include "runtime/arguments.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

using Listed = std::vector<Pipeline::Listed>;

// Tracing a body makes its nodes anew, so in one a node is known by its op and its line.
bool holds(const Vars& outputs, const Node& wanted, bool is_body) {
  return std::ranges::any_of(topological_order(outputs), [&](const NodePtr& node) {
    const bool is_copy =
        is_body && node->op->name() == wanted.op->name() && source_of(node->origin) == source_of(wanted.origin);
    return node.get() == &wanted || is_copy || std::ranges::any_of(bodies_of(*node->op), [&](const Body* body) {
             return holds(body->results, wanted, true);
           });
  });
}

void require_in(const Graph& graph, const Var& value) {
  if (!holds(roots_of(graph), *node_of(value), false))
    throw GraphError(
        fmt::format("why_not: {} is not in the function's graph; an equal expression built again is another value",
                    describe(value)));
}

// The value and what it is computed from, with a parameter for each input and shared variable.
Body body_for(const Var& value) {
  Vars leaves, parameters;
  for (const NodePtr& node : topological_order({value})) {
    if (!node->op->is<Input, Shared>()) continue;
    leaves.push_back(output_of(node));
    parameters.push_back(placeholder(node->types[0], leaves.back().name()));
  }
  return {parameters, substitute({value}, leaves, parameters)};
}

// Why none of the rules of one name applies to a value; nothing if one does.
std::optional<std::string> objection(const Listed& rules, const Var& value) {
  std::string reason;
  const Hearing hearing([&](std::string_view, std::string_view given) { reason = given; });
  const Site site(node_of(value)->origin);
  for (const auto& [pass, rule] : rules) {
    if (!rule->root.empty() && rule->root != root_name(value)) {
      reason = fmt::format("it applies to {}, but the value is {}", rule->root, to_expression(value));
      continue;
    }
    const Var replacement = rule->apply(value, [](const Var& operand) { return operand; });
    if (is_set(replacement) && !replacement.is(value)) return std::nullopt;
  }
  if (!reason.empty()) return reason;
  const std::string& summary = rules[0].rule->summary;
  return fmt::format("it declined {}{}", to_expression(value), summary.empty() ? "" : "; it is for this: " + summary);
}

// These rules depend on a value's users, so they are heard in the whole graph, at the value's line.
Explanation explain_in_graph(const Pipeline& pipeline, const Subject& subject, const Rewrite& rule,
                             const Origin& origin) {
  Explanation explanation{.reason = "nothing on this line is what it is for: " + rule.summary};
  const std::string line = source_of(origin);
  const Hearing hearing([&](std::string_view name, std::string_view reason) {
    if (name == rule.name && source_of(Site::origin()) == line) explanation.reason = reason;
  });
  pipeline.replay(subject, {[&](const RewriteEvent& event) {
                    const auto is_here = [&](const Var& value) { return source_of(node_of(value)->origin) == line; };
                    explanation.fired |= event.rule == rule.name && (is_here(event.before) || is_here(event.after));
                    return true;
                  }});
  return explanation.fired ? Explanation{.fired = true} : explanation;
}

Explanation explain_alone(const Pipeline& pipeline, const Body& body, const Listed& rules) {
  const Subject subject{body};
  struct Boundary {
    std::string pass;
    std::int64_t firings;
    Var value;
  };
  std::vector<Firing> firings;
  std::vector<Boundary> boundaries{{"", 0, body.results[0]}};
  pipeline.replay(subject, {[&](const RewriteEvent& event) {
                              firings.push_back(firing_of(event, -1));
                              return true;
                            },
                            [&](std::string_view pass, const Body& after) {
                              boundaries.push_back({std::string(pass), std::ssize(firings), after.results[0]});
                            }});
  const auto value_after = [&](std::int64_t count) { return after_firings(pipeline, subject, count).results[0]; };
  const std::string line = source_of(node_of(body.results[0])->origin);
  for (std::int64_t i = 0; i < std::ssize(firings); ++i) {
    const Firing& firing = firings[static_cast<std::size_t>(i)];
    if (firing.rule != rules[0].rule->name || firing.source != line) continue;
    const Var value = value_after(i).named("");
    if (to_expression(value) == firing.before && !objection(rules, value)) return {.fired = true};
  }

  // The rule's last chance comes in the last pass that tries it.
  const auto is_tried = [&](const Boundary& end) {
    return std::ranges::count(rules, end.pass, &Pipeline::Listed::pass) > 0;
  };
  const auto last_try = std::find_if(boundaries.rbegin(), boundaries.rend(), is_tried).base();
  for (auto start = boundaries.begin(); start + 1 < last_try; ++start) {
    if (objection(rules, start->value) || !objection(rules, start[1].value)) continue;
    const std::int64_t count = first_bad(start->firings, start[1].firings,
                                         [&](std::int64_t i) { return objection(rules, value_after(i)).has_value(); });
    return {false, objection(rules, value_after(count)).value_or(""), firings[static_cast<std::size_t>(count - 1)]};
  }
  for (auto end = last_try; end < boundaries.end(); ++end)
    if (!objection(rules, end->value))
      return {.reason = fmt::format("it matches only after \"{}\", when it is no longer tried", end->pass)};
  const auto first_try = std::ranges::find_if(boundaries, is_tried);
  const Var& as_tried = first_try != boundaries.end() ? first_try[-1].value : body.results[0];
  return {.reason = objection(rules, as_tried).value_or("it was not tried")};
}

}  // namespace

Explanation why_not(const Function& function, const Tensors& arguments, const std::string& rule, const Var& value) {
  const TrapsOff traps_off;
  const Compiled& compiled = compiled_of(function);
  const Pipeline& pipeline = compiled.pipeline();
  require_known(rule, pipeline.rule_names(), "rule");
  require_in(compiled.graph(), value);
  Listed rules = pipeline.rules();
  std::erase_if(rules,
                [&](const Pipeline::Listed& listed) { return listed.rule->name != rule || !pipeline.runs(listed); });
  if (rules.empty()) return {.reason = "the function's options turn it off"};
  if (!rules[0].rule->apply)
    return explain_in_graph(pipeline, compiled.subject_for(arguments), *rules[0].rule, node_of(value)->origin);
  return explain_alone(pipeline, bind_extents(body_for(value), match_arguments(compiled.graph().inputs, arguments)),
                       rules);
}

std::ostream& operator<<(std::ostream& out, const Explanation& explanation) {
  if (explanation.fired) return out << "it fired";
  out << explanation.reason;
  return explanation.destroyed_by ? out << "\nit matched until " << *explanation.destroyed_by : out;
}

}  // namespace tenon
