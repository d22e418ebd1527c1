#include <numeric>

#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "optim/passes.hpp"
#include "optim/rules.hpp"

namespace tenon {
namespace {

std::vector<const Rewrite*> all_of(std::initializer_list<const Rewrites*> sets) {
  std::vector<const Rewrite*> rules;
  for (const Rewrites* set : sets)
    for (const Rewrite& rule : *set) rules.push_back(&rule);
  return rules;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j)
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)}));
  }
  return row.back();
}

Rewrite as_rewrite(const Rule& rule) {
  if (rule.name.empty() || !rule.rewrite) fail<GraphError>("a rule needs a name and a function");
  return {rule.name, Accuracy::rounding, "", [rewrite = rule.rewrite](const Var& value, Lens) {
            const Var replacement = rewrite(value).value_or(Var());
            return is_set(replacement) && is_weak(replacement) ? as_dtype(replacement, value.dtype()) : replacement;
          }};
}

// One pass, since the bodies that its steps make must not be entered by the next.
Vars fuse(const Vars& outputs, const RewriteContext& context) {
  return fuse_elementwise(fuse_rows(accumulate_products(outputs, context), context), context);
}

}  // namespace

// Stabilising comes before simplifying, which could hide its patterns.
std::vector<Pipeline::Pass> Pipeline::passes(bool for_bodies) const {
  // It may also uncover them.
  static const Rewrites none;
  const Rewrites& stabilising = disabled_.contains("stabilise") ? none : stabilising_rules();
  const Pass simplify{"simplify",
                      all_of({&user_rules_, &folding_rules(), &stabilising, &algebra_rules(), &view_rules()})};
  const Pass drop_unused{"prune", {}, prune, {"prune-outputs"}};
  const std::vector<Pass> first{
      {"merge", all_of({&user_rules_})},
      {"fold", all_of({&folding_rules()})},
      {"stabilise", all_of({&stabilising_rules()})},
      simplify,
  };
  const std::vector<Pass> with_bodies{
      drop_unused,
      {"loops", {}, merge_loops, {"merge-loops"}},
      {"loops", {}, move_work_out_of_loops, {"hoist-invariants", "hoist-projections", "sink-totals"}},
      drop_unused,
      simplify,
  };
  const std::vector<Pass> last{
      {"contractions", all_of({&contraction_rules(), &view_rules()})},
      {"narrow", {}, narrow_products, {"narrow-product", "skip-zeros", "transpose-product"}},
      {"order", {}, order_contractions, {"order-contractions"}},
      {"masks", all_of({&label_rules(), &folding_rules()})},
      {"gathers", all_of({&grouping_rules(), &sparse_rules(), &folding_rules()})},
      {"lower", all_of({&lowering_rules()})},
      {"fold-views", all_of({&view_rules(), &view_sinking_rules()})},
      {"measure", {}, choose_by_measuring, {"measure-layout", "measure-grouping"}},
      {"fuse", {}, fuse, {"accumulate-products", "fuse-rows", "fuse-elementwise", "fuse-epilogue"}},
  };
  return joined(for_bodies ? joined(first, with_bodies) : first, last);
}

Pipeline::Pipeline(const CompileOptions& options, const Transforms& transforms, const RewriteContext::Timer& stopwatch)
    : transforms_(transforms),
      stopwatch_(options.measure ? stopwatch : nullptr),
      level_(options.optimize),
      disabled_(options.disable.begin(), options.disable.end()) {
  for (const Rule& rule : options.rules) user_rules_.push_back(as_rewrite(rule));
  if (level_ == Optimize::none) disabled_.insert("merge");
  for (const std::string& name : options.disable) {
    const std::vector<std::string> known = joined(pass_names(), rule_names());
    const std::string nearest =
        std::ranges::min(known, {}, [&](const std::string& other) { return edit_distance(name, other); });
    if (nearest != name) fail<GraphError>("no pass or rule is called \"{}\"; the nearest is \"{}\"", name, nearest);
  }
}

std::vector<std::string> Pipeline::rule_names() const {
  std::vector<std::string> names{"merge"};
  for (const Pass& pass : passes()) {
    for (const Rewrite* rule : pass.rules) names.push_back(rule->name);
    names.insert(names.end(), pass.whole_graph_rules.begin(), pass.whole_graph_rules.end());
  }
  return names;
}

std::vector<std::string> Pipeline::pass_names() const {
  std::vector<std::string> names;
  for (const Pass& pass : passes()) names.emplace_back(pass.name);
  return names;
}

// Bodies go first, so that work can leave several loops; but what a body must compute is decided outside it.
Body Pipeline::run_pass(const Pass& pass, const Body& body, bool has_bodies, const RewriteContext& context) {
  const auto inside = [&](const Vars& results) {
    if (!has_bodies) return results;
    return rebuild(results, {}, {}, [&](const NodePtr& node, Vars operands) {
      const OpPtr op = with_bodies(node->op, [&](const Body& inner) { return run_pass(pass, inner, true, context); });
      if (op == node->op) return remake_if_changed(node, std::move(operands));
      const Site site(node->origin);
      return outputs_of(make_node(op, std::move(operands)));
    });
  };
  if (pass.whole_graph == prune) return {body.parameters, inside(prune(body.results, context))};
  const Vars results = inside(body.results);
  return {body.parameters,
          pass.whole_graph != nullptr ? pass.whole_graph(results, context) : rewrite(results, pass.rules, context)};
}

Body Pipeline::run(const Body& body, const RewriteContext::Observer& observer) const {
  const auto holds_body = [](const NodePtr& node) { return !bodies_of(*node->op).empty(); };
  const bool has_bodies = !user_rules_.empty() || std::ranges::any_of(topological_order(body.results), holds_body);
  Body current = body;
  for (const Pass& pass : passes(has_bodies))
    if (!disabled_.contains(pass.name) && (level_ == Optimize::full || pass.name == "lower"))
      current = run_pass(pass, current, has_bodies, {disabled_, transforms_, pass.name, observer, stopwatch_});
  return current;
}

}  // namespace tenon
