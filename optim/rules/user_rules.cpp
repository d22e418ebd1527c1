// What users write their own rules and passes with.
#include <tenon/patterns.hpp>

#include "core/array.hpp"
#include "graph/names.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/composites/composite.hpp"
#include "optim/passes.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// Composites are inlined first, as they are in the pipeline.
Vars rewritten(const Vars& outputs, const std::vector<const Rewrite*>& rules) {
  const std::set<std::string, std::less<>> none_disabled;
  const Transforms unused{};
  return rewrite(without_composites(outputs), rules, {none_disabled, unused, "", {}, {}});
}

// A slice of a constant may start at a name.
bool has_numbers(const Var& value) {
  bool only_numbers = true;
  with_extents(Body{{}, {value}}, [&](const Dim& dim) {
    only_numbers = false;
    return dim;
  });
  return only_numbers;
}

struct AsExtents {
  std::optional<Extents> operator()(const auto*) const { return std::nullopt; }
  std::optional<Extents> operator()(const bool* flag) const { return Extents{*flag ? 1 : 0}; }
  std::optional<Extents> operator()(const int* number) const { return Extents{*number}; }
  std::optional<Extents> operator()(const AxisList* list) const { return Extents(list->begin(), list->end()); }
  std::optional<Extents> operator()(const Extents* list) const { return *list; }
  std::optional<Extents> operator()(const Dim* dim) const { return Extents{extent_of(*dim)}; }
  std::optional<Extents> operator()(const Shape* shape) const { return extents_of(*shape); }
};

// Marks a rewrite by its type, so that Rule and Pass keep the two members that programs may bind.
template <class Function>
struct ForAnySize {
  Function rewrite;
  auto operator()(const auto& graph) const { return rewrite(graph); }
};

template <class RuleOrPass>
RuleOrPass marked(RuleOrPass given) {
  if (given.rewrite) given.rewrite = ForAnySize<decltype(given.rewrite)>{given.rewrite};
  return given;
}

template <class Function>
bool is_marked(const Function& rewrite) {
  return rewrite.template target<ForAnySize<Function>>() != nullptr;
}

}  // namespace

Rule for_any_size(Rule rule) { return marked(std::move(rule)); }
Pass for_any_size(Pass pass) { return marked(std::move(pass)); }
bool needs_no_sizes(const Rule& rule) { return is_marked(rule.rewrite); }
bool needs_no_sizes(const Pass& pass) { return is_marked(pass.rewrite); }

Rewrite as_rewrite(const Rule& rule) {
  if (rule.name.empty() || !rule.rewrite) fail<GraphError>("a rule needs a name and a function");
  return {rule.name, Accuracy::rounding, "", [rewrite = rule.rewrite](const Var& value, Lens) {
            const std::uint64_t newest = latest_id();
            Var replacement = rewrite(value).value_or(Var());
            if (!is_set(replacement)) return replacement;
            // The pass that inlines composites has already run.
            replacement = without_composites({replacement}, newest)[0];
            return is_weak(replacement) ? as_dtype(replacement, value.dtype()) : replacement;
          }};
}

Vars run_users_pass(const Pass& pass, const Vars& outputs, const RewriteContext& context) {
  const std::uint64_t newest = latest_id();
  Vars changed = pass.rewrite(outputs);
  if (changed.size() != outputs.size())
    fail<GraphError>("the pass \"{}\" turned {} outputs into {}", pass.name, outputs.size(), changed.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (!is_set(changed[i]) || type_of(changed[i]) != type_of(outputs[i]))
      fail<GraphError>("the pass \"{}\" changed output {} from {} into {}", pass.name, i, str(type_of(outputs[i])),
                       is_set(changed[i]) ? str(type_of(changed[i])) : "an empty Var");
  changed = without_composites(changed, newest);
  const auto [before, after] = std::ranges::mismatch(outputs, changed, &Var::is);
  return before != outputs.end() && context.accepts(pass.name, *before, *after) ? changed : outputs;
}

Var wildcard(const Shape& shape, DType dtype) { return placeholder({dtype, shape}, "_"); }

Rule pattern(std::string name, const Var& from, Operand to) {
  const Site site("pattern", {{"to", to}});
  // The graph's own arithmetic on numbers is folded and its gates are dropped, so the pattern's must be.
  const auto rule_named = [](std::string_view wanted) {
    return &*std::ranges::find(folding_rules(), wanted, &Rewrite::name);
  };
  const Vars sides = rewritten({from, is_weak(*to) ? conformed(*to, type_of(from)) : *to},
                               {rule_named("fold-uniform"), rule_named("drop-gate")});
  require_type(sides[1], type_of(sides[0]), fmt::format("the replacement in the rule \"{}\"", name));
  if (made_by<Input>(sides[0]) != nullptr) fail<GraphError>("the rule \"{}\" would match everything", name);
  ValueMap<bool> is_matched;
  for (const NodePtr& node : topological_order({sides[0]})) is_matched[*node] = true;
  for (const NodePtr& node : topological_order({sides[1]}))
    if (node->op->is<Input>() && !is_matched[*node])
      fail<GraphError>("the replacement in the rule \"{}\" has a wildcard that its pattern lacks", name);
  return {name, [rule = pattern(name, Accuracy::rounding, sides[0], sides[1])](const Var& value) {
            const Var replacement = rule.apply(value, [](const Var& operand) { return operand; });
            return is_set(replacement) ? std::optional(replacement) : std::nullopt;
          }};
}

std::nullopt_t decline(std::string_view reason) {
  decline_for({}, reason);
  return std::nullopt;
}

Extents attribute(const Var& value, std::string_view name) {
  std::string names;
  for (const Field& field : op_of(value).fields()) {
    const std::optional<Extents> numbers = std::visit(AsExtents(), field.value);
    if (numbers && field.name == name) return *numbers;
    if (numbers) names += fmt::format("{}{}", names.empty() ? "" : ", ", field.name);
  }
  fail<GraphError>("{} has no attribute {}; it has {}", value.op_name(), in_quotes(name),
                   names.empty() ? "none" : names);
}

std::optional<Tensor> constant_value(const Var& value) {
  Var source = value;
  while (op_of(source).traits().view) source = operands_of(source)[0];
  const bool is_known = uniform_value(source) || made_by<Constant>(source) != nullptr;
  if (!is_known || !product_of(value.shape()).known() || !has_numbers(value)) return std::nullopt;
  return evaluate({{}, {value}}, {})[0];
}

Var with_operands(const Var& value, const Vars& operands) {
  const Node& node = *node_of(value);
  const Site site(node.origin, operands);
  if (operands.size() != node.operands.size())
    fail<GraphError>("{} takes {} operands here, not {}", value.op_name(), node.operands.size(), operands.size());
  if (same_values(operands, node.operands)) return value;
  require_well_formed(*node.op, operands);
  return same_op(value, operands);
}

Vars all_values(const Vars& outputs) {
  Vars values;
  for (const NodePtr& node : topological_order(outputs)) values = joined(std::move(values), outputs_of(node));
  return values;
}

Vars apply_rules(const Vars& outputs, const std::vector<Rule>& rules) {
  Rewrites own;
  std::vector<const Rewrite*> all;
  for (const Rule& rule : rules) own.push_back(as_rewrite(rule));
  for (const Rewrite& rule : own) all.push_back(&rule);
  return rewritten(outputs, all);
}

}  // namespace tenon
