#include <chrono>
#include <numeric>

#include "core/log.hpp"
#include "core/never_destroyed.hpp"
#include "graph/text.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "optim/passes.hpp"
#include "optim/rules/rules.hpp"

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

// One pass, since the bodies that its steps make must not be entered by the next.
Vars fuse(const Vars& outputs, const RewriteContext& context) {
  return fuse_elementwise(fuse_rows(accumulate_products(outputs, context), context), context);
}

// The rules that are not tried on single values, but are parts of the engine or of a pass.
std::vector<const Rewrite*> described(std::initializer_list<std::string_view> names) {
  const auto rule = [](const char* name, Accuracy accuracy, const char* summary) {
    return Rewrite{name, accuracy, "", {}, summary};
  };
  using enum Accuracy;
  static const NeverDestroyed<Rewrites> all{
      rule("merge", exact, "two nodes with the same op, attributes and operands become one"),
      rule("prune-outputs", exact, "a loop or a branch loses the outputs, carries and operands that nothing uses"),
      rule("merge-loops", exact, "two loops with the same carries and operands become one"),
      rule("hoist-invariants", exact, "work on captured values alone leaves a loop"),
      rule("hoist-projections", rounding, "a contraction of items leaves a loop that runs every step"),
      rule("sink-totals", rounding,
           "a carry that only adds up contractions or scatters leaves a loop that runs every step"),
      rule("narrow-product", rounding,
           "a slice or a small gather of a product with no other user moves to its operands"),
      rule("skip-zeros", rounding, "a contraction with a small part embedded in zeros takes only that part"),
      rule("transpose-product", rounding, "a transpose of a product with no other user moves into the product"),
      rule("order-contractions", rounding, "three or more factors are regrouped, if that saves a tenth of the work"),
      rule("measure-layout", rounding, "with `measure`, a strided operand of a matmul is timed against a copy"),
      rule("measure-grouping", rounding, "with `measure`, a grouped matmul is timed against a dense one"),
      rule("accumulate-products", rounding, "a sum of matmuls with no other users accumulates in one output"),
      rule("fuse-rows", rounding, "reductions that leave an axis join the elementwise work around them"),
      rule("fuse-elementwise", exact, "elementwise ops of one shape become one kernel"),
      rule("fuse-epilogue", exact, "a matmul joins the elementwise work that alone reads it"),
  };
  std::vector<const Rewrite*> found;
  for (const std::string_view name : names)
    found.push_back(&all->at(static_cast<std::size_t>(std::ranges::find(*all, name, &Rewrite::name) - all->begin())));
  return found;
}

RewriteContext::Observer logging(const RewriteContext::Observer& observer) {
  if (!is_logged(LogLevel::trace)) return observer;
  return [observer](const RewriteEvent& event) {
    if (observer && !observer(event)) return false;
    log(LogLevel::trace, fmt::format("{} {}: {} -> {}", event.pass, event.rule, to_expression(event.before),
                                     to_expression(event.after)));
    return true;
  };
}

}  // namespace

void require_known(const std::string& name, const std::vector<std::string>& known, std::string_view kind) {
  const std::string nearest =
      std::ranges::min(known, {}, [&](const std::string& other) { return edit_distance(name, other); });
  if (nearest != name) fail<GraphError>("no {} is called \"{}\"; the nearest is \"{}\"", kind, name, nearest);
}

// Stabilising comes before simplifying, which could hide its patterns; and again with it, which could uncover them.
std::vector<Pipeline::Stage> Pipeline::stages(bool for_bodies) const {
  static const NeverDestroyed<Rewrites> none;
  const Rewrites& stabilising = disabled_.contains("stabilise") ? *none : stabilising_rules();
  const Stage simplify{"simplify",
                       all_of({&user_rules_, &folding_rules(), &stabilising, &algebra_rules(), &view_rules()})};
  const Stage drop_unused{"prune", described({"prune-outputs"}), prune};
  std::vector<Stage> users;
  for (const Pass& pass : user_passes_)
    users.push_back({pass.name, {}, std::bind_front(run_users_pass, std::cref(pass))});
  const std::vector<Stage> first{
      {"merge", all_of({&user_rules_})},
      {"fold", all_of({&folding_rules(), &vanishing_rules()})},
      {"stabilise", all_of({&stabilising_rules()})},
      simplify,
  };
  const std::vector<Stage> with_bodies{
      drop_unused,
      {"loops", described({"merge-loops"}), merge_loops},
      {"loops", described({"hoist-invariants", "hoist-projections", "sink-totals"}), move_work_out_of_loops},
      drop_unused,
      simplify,
  };
  const std::vector<Stage> last{
      {"contractions", all_of({&contraction_rules(), &view_rules()})},
      {"narrow", described({"narrow-product", "skip-zeros", "transpose-product"}), narrow_products},
      {"order", described({"order-contractions"}), order_contractions},
      {"masks", all_of({&label_rules(), &folding_rules()})},
      {"gathers", all_of({&grouping_rules(), &sparse_rules(), &folding_rules()})},
      {"blocks", all_of({&block_rules()})},
      {"lower", all_of({&lowering_rules(), &vanishing_rules()})},
      {"fold-views", all_of({&view_rules(), &view_sinking_rules()})},
      {"measure", described({"measure-layout", "measure-grouping"}), choose_by_measuring},
      {"fuse", described({"accumulate-products", "fuse-rows", "fuse-elementwise", "fuse-epilogue"}), fuse},
  };
  return joined(joined(users, for_bodies ? joined(first, with_bodies) : first), last);
}

std::vector<Pipeline::Stage> Pipeline::stages_named(const std::vector<std::string>& names) const {
  const std::vector<Stage> all = stages();
  std::vector<Stage> chosen;
  for (const std::string& name : names) {
    require_known(name, pass_names(), "pass");
    if (!chosen.empty() && chosen.back().name == "fuse") fail<GraphError>("no pass can follow \"fuse\"");
    for (auto stage = std::ranges::find(all, name, &Stage::name); stage != all.end() && stage->name == name; ++stage)
      chosen.push_back(*stage);
  }
  return chosen;
}

Pipeline::Pipeline(const CompileOptions& options, const Transforms& transforms, const RewriteContext::Timer& stopwatch)
    : transforms_(transforms),
      stopwatch_(options.measure ? stopwatch : nullptr),
      level_(options.optimize),
      user_passes_(options.passes),
      disabled_(options.disable.begin(), options.disable.end()) {
  for (const Rule& rule : options.rules) user_rules_.push_back(as_rewrite(rule));
  for (const Pass& pass : user_passes_)
    if (pass.name.empty() || !pass.rewrite) fail<GraphError>("a pass needs a name and a function");
  if (level_ == Optimize::none) disabled_.insert("merge");
  for (const std::string& name : options.disable)
    require_known(name, joined(pass_names(), rule_names()), "pass or rule");
}

std::vector<Pipeline::Listed> Pipeline::rules() const {
  std::vector<Listed> listed{{"merge", described({"merge"})[0]}};
  for (const Stage& stage : stages())
    for (const Rewrite* rule : stage.rules) listed.push_back({stage.name, rule});
  return listed;
}

std::vector<std::string> Pipeline::rule_names() const {
  std::vector<std::string> names;
  for (const Listed& listed : rules()) names.push_back(listed.rule->name);
  return names;
}

std::vector<std::string> Pipeline::pass_names() const {
  std::vector<std::string> names;
  for (const Stage& stage : stages())
    if (std::ranges::count(names, stage.name) == 0) names.emplace_back(stage.name);
  return names;
}

bool Pipeline::runs(std::string_view pass) const {
  return !disabled_.contains(pass) && (level_ == Optimize::full || pass == "lower");
}

// Bodies go first, so that work can leave several loops; but what a body must compute is decided outside it.
Body Pipeline::run_stage(const Stage& stage, const Body& body, bool has_bodies, const RewriteContext& context) {
  const auto inside = [&](const Vars& results) {
    if (!has_bodies) return results;
    return SortedGraph(results).rebuilt([&](const NodePtr& node, Vars operands) {
      const OpPtr op = with_bodies(node->op, [&](const Body& inner) { return run_stage(stage, inner, true, context); });
      if (op == node->op) return remake_if_changed(node, std::move(operands));
      const Site site(node->origin);
      return outputs_of(make_node(op, std::move(operands)));
    });
  };
  const auto outside = [&](const Vars& results) {
    return stage.whole_graph ? stage.whole_graph(results, context) : rewrite(results, stage.rules, context);
  };
  return {body.parameters, stage.name == "prune" ? inside(outside(body.results)) : outside(inside(body.results))};
}

Body Pipeline::run(Body body, const Watch& watch) const {
  const bool has_bodies = !user_rules_.empty() || !user_passes_.empty() ||
                          std::ranges::any_of(topological_order(body.results), holds_bodies);
  const RewriteContext::Observer observer = logging(watch.before_firing);
  for (const Stage& stage : watch.passes.empty() ? stages(has_bodies) : stages_named(watch.passes)) {
    if (!runs(stage.name)) continue;
    const auto start = std::chrono::steady_clock::now();
    body = run_stage(stage, body, has_bodies, {disabled_, transforms_, stage.name, observer, stopwatch_});
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    if (is_logged(LogLevel::debug))
      log(LogLevel::debug, fmt::format("{} left {} nodes in {:.3f} ms", stage.name, count_nodes(body), taken.count()));
    if (watch.after_pass) watch.after_pass(stage.name, body);
  }
  return body;
}

}  // namespace tenon
