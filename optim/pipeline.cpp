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
  Vars fused = outputs;
  for (const auto step : {fuse_gathers, split_components, align_shapes, fuse_blocks, accumulate_products, fuse_lanes,
                          fuse_rows, fuse_elementwise, fuse_sums})
    fused = step(fused, context);
  return fused;
}

Vars tidy_loops(const Vars& outputs, const RewriteContext& context) {
  return merge_loops(bypass_unchanged(outputs, context), context);
}

Vars narrow(const Vars& outputs, const RewriteContext& context) {
  return drop_unused_vectors(narrow_products(outputs, context), context);
}

// The memory that passes may add to a plan: a fixed allowance, and more for loops that hold much anyway.
double memory_budget(const Body& body, bool has_bodies) {
  constexpr double allowance = 64 << 20, per_byte_held = 2;
  return allowance + (has_bodies ? per_byte_held * bytes_held_by_loops(body.results) : 0);
}

bool finds_bodies(const Body& body) { return std::ranges::any_of(topological_order(body.results), holds_bodies); }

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

Pipeline::Stage Pipeline::inlining_stage() {
  return {.name = "inline",
          .rules = all_of({&inlining_rules()}),
          .whole_graph = inline_composites,
          .is_required = true,
          .bodies_go_last = true};
}

Pipeline::Stage Pipeline::simplifying_stage() const {
  static const NeverDestroyed<Rewrites> none;
  const Rewrites& stabilising = disabled_.contains("stabilise") ? *none : stabilising_rules();
  return {"simplify", all_of({&user_rules_, &folding_rules(), &stabilising, &algebra_rules(), &view_rules()})};
}

// What a body must compute is decided outside it.
Pipeline::Stage Pipeline::pruning_stage() {
  return {.name = "prune", .rules = all_of({&pruning_rules()}), .whole_graph = prune, .bodies_go_last = true};
}

// Stabilising comes before simplifying, which could hide its patterns; and again with it, which could uncover them.
std::vector<Pipeline::Stage> Pipeline::general_stages(bool for_bodies) const {
  std::vector<Stage> users;
  for (const Pass& pass : user_passes_)
    users.push_back({pass.name, {}, std::bind_front(run_users_pass, std::cref(pass))});
  const std::vector<Stage> first{
      {"merge", all_of({&user_rules_})},
      {"fold", all_of({&folding_rules(), &vanishing_rules()})},
      {"stabilise", all_of({&stabilising_rules()})},
      simplifying_stage(),
  };
  const std::vector<Stage> with_bodies{pruning_stage(),
                                       {"loops", all_of({&bypassing_rules(), &loop_merging_rules()}), tidy_loops}};
  return joined(users, for_bodies ? joined(first, with_bodies) : first);
}

std::vector<Pipeline::Stage> Pipeline::sized_stages(bool for_bodies, bool simplifies_first) const {
  std::vector<Stage> first;
  if (for_bodies)
    first = {{"loops", all_of({&factorising_rules()})},
             {"loops", all_of({&hoisting_rules()}), move_work_out_of_loops},
             pruning_stage()};
  if (for_bodies || simplifies_first) first.push_back(simplifying_stage());
  const std::vector<Stage> last{
      {"contractions", all_of({&contraction_rules(), &view_rules()})},
      {"narrow", all_of({&narrowing_rules(), &unused_vector_rules()}), narrow},
      {"order", all_of({&ordering_rules()}), order_contractions},
      {"masks", all_of({&label_rules(), &folding_rules()})},
      {"gathers", all_of({&grouping_rules(), &sparse_rules(), &folding_rules()})},
      {"blocks", all_of({&block_rules()})},
      {.name = "lower",
       .rules = all_of({&lowering_rules(), &factorising_rules(), &vanishing_rules()}),
       .is_required = true},
      {"fold-views", all_of({&view_rules(), &view_sinking_rules()})},
      {"measure", all_of({&measuring_rules()}), choose_by_measuring},
      {.name = "fuse",
       .rules = all_of({&gather_fusion_rules(), &splitting_rules(), &aligning_rules(), &block_fusion_rules(),
                        &accumulating_rules(), &lane_fusion_rules(), &row_fusion_rules(), &elementwise_fusion_rules(),
                        &sum_fusion_rules()}),
       .whole_graph = fuse,
       .is_final = true},
  };
  return joined(first, last);
}

std::vector<Pipeline::Stage> Pipeline::all_stages() const {
  return joined(joined(std::vector{inlining_stage()}, general_stages(true)), sized_stages(true, true));
}

std::vector<Pipeline::Stage> Pipeline::stages_named(const std::vector<std::string>& names) const {
  const std::vector<Stage> all = all_stages();
  std::vector<Stage> chosen;
  for (const std::string& name : names) {
    require_known(name, pass_names(), "pass");
    if (!chosen.empty() && chosen.back().is_final) fail<GraphError>("no pass can follow \"{}\"", chosen.back().name);
    for (auto stage = std::ranges::find(all, name, &Stage::name); stage != all.end() && stage->name == name; ++stage)
      chosen.push_back(*stage);
  }
  return chosen;
}

Pipeline::Pipeline(const CompileOptions& options, const Transforms& transforms, const RewriteContext::Timer& stopwatch)
    : transforms_(transforms),
      stopwatch_(options.measure ? stopwatch : nullptr),
      level_(options.optimize),
      needs_numbers_(options.measure ||
                     !std::ranges::all_of(options.rules, [](const Rule& rule) { return needs_no_sizes(rule); }) ||
                     !std::ranges::all_of(options.passes, [](const Pass& pass) { return needs_no_sizes(pass); })),
      user_passes_(options.passes),
      disabled_(options.disable.begin(), options.disable.end()) {
  for (const Rule& rule : options.rules) user_rules_.push_back(as_rewrite(rule));
  for (const Pass& pass : user_passes_)
    if (pass.name.empty() || !pass.rewrite) fail<GraphError>("a pass needs a name and a function");
  if (level_ == Optimize::none) disabled_.insert("merge");
  // A GPU has no kernels for what these make.
  if (options.device != Device::cpu()) disabled_.insert({"fuse-gather", "fuse-blocks", "fuse-sums"});
  for (const std::string& name : options.disable)
    require_known(name, joined(pass_names(), rule_names()), "pass or rule");
}

std::vector<Pipeline::Listed> Pipeline::rules() const {
  std::vector<Listed> listed{{"merge", &merging_rules().front()}};
  for (const Stage& stage : all_stages())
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
  for (const Stage& stage : all_stages())
    if (std::ranges::count(names, stage.name) == 0) names.emplace_back(stage.name);
  return names;
}

bool Pipeline::is_required(std::string_view pass) const {
  return std::ranges::any_of(all_stages(), [&](const Stage& stage) { return stage.name == pass && stage.is_required; });
}

bool Pipeline::is_final(std::string_view pass) const {
  return std::ranges::any_of(all_stages(), [&](const Stage& stage) { return stage.name == pass && stage.is_final; });
}

bool Pipeline::runs(const Stage& stage) const {
  return !disabled_.contains(stage.name) && (level_ == Optimize::full || stage.is_required);
}

bool Pipeline::runs(const Listed& listed) const {
  const auto tries_it = [&](const Stage& stage) { return stage.name == listed.pass && runs(stage); };
  return !disabled_.contains(listed.rule->name) && std::ranges::any_of(all_stages(), tries_it);
}

Body Pipeline::run_stage(const Stage& stage, const Body& body, bool has_bodies, const RewriteContext& context) {
  const auto inside = [&](const Vars& results) {
    if (!has_bodies) return results;
    return SortedGraph(results).rebuilt([&](const NodePtr& node, Vars operands) {
      // A composite that was not inlined keeps its definition as it is.
      if (node->op->definition() != nullptr) return remake_if_changed(node, std::move(operands));
      const OpPtr op = with_bodies(node->op, [&](const Body& inner) { return run_stage(stage, inner, true, context); });
      if (op == node->op) return remake_if_changed(node, std::move(operands));
      const Site site(node->origin);
      return outputs_of(make_node(op, std::move(operands)));
    });
  };
  const auto outside = [&](const Vars& results) {
    return stage.whole_graph ? stage.whole_graph(results, context) : rewrite(results, stage.rules, context);
  };
  return {body.parameters, stage.bodies_go_last ? inside(outside(body.results)) : outside(inside(body.results))};
}

Body Pipeline::run_stages(const std::vector<Stage>& stages, Body body, bool has_bodies, const Watch& watch,
                          Memory memory) const {
  const RewriteContext::Observer observer = logging(watch.before_firing);
  double spare_bytes = memory == Memory::saved ? 0 : memory_budget(body, has_bodies);
  for (const Stage& stage : stages) {
    if (!runs(stage)) continue;
    const auto start = std::chrono::steady_clock::now();
    body = run_stage(stage, body, has_bodies, {disabled_, transforms_, stage.name, observer, stopwatch_, &spare_bytes});
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    if (is_logged(LogLevel::debug))
      log(LogLevel::debug, fmt::format("{} left {} nodes in {:.3f} ms", stage.name, count_nodes(body), taken.count()));
    if (watch.after_pass) watch.after_pass(stage.name, body);
  }
  return body;
}

Body Pipeline::run_sized_stages(Body body, bool has_bodies, bool simplifies_first, const Watch& watch,
                                Memory memory) const {
  if (has_bodies && memory == Memory::saved) body = with_histories_that_fit(body);
  return run_stages(sized_stages(has_bodies, simplifies_first), std::move(body), has_bodies, watch, memory);
}

// A user's rule may make some.
bool Pipeline::may_have_bodies(const Body& body) const {
  return !user_rules_.empty() || !user_passes_.empty() || finds_bodies(body);
}

// The other passes do not enter composites, so this one precedes even a chosen few.
Body Pipeline::inlined(Body body, const Watch& watch) const {
  const bool is_chosen_first = !watch.passes.empty() && watch.passes[0] == inlining_stage().name;
  if (is_chosen_first || !needs_inlining(body.results)) return body;
  return run_stages({inlining_stage()}, std::move(body), true, watch);
}

Body Pipeline::run(Body body, const Watch& watch, Memory memory) const {
  bool has_bodies = may_have_bodies(body);
  if (has_bodies) has_bodies = may_have_bodies(body = inlined(std::move(body), watch));
  if (!watch.passes.empty()) return run_stages(stages_named(watch.passes), std::move(body), has_bodies, watch, memory);
  body = run_stages(general_stages(has_bodies), std::move(body), has_bodies, watch);
  return run_sized_stages(std::move(body), has_bodies, false, watch, memory);
}

Body Pipeline::run_without_sizes(const Body& body, const Watch& watch) const {
  // As in binding, this leaves no weak types.
  const Body firm = inlined(with_extents(body, [](const Dim& dim) { return dim; }), watch);
  const bool has_bodies = may_have_bodies(firm);
  return run_stages(general_stages(has_bodies), firm, has_bodies, watch);
}

// A class may have numbers for some names, and so more to simplify.
Body Pipeline::run_for_class(Body body, const Watch& watch, Memory memory) const {
  const bool has_bodies = may_have_bodies(body);
  return run_sized_stages(std::move(body), has_bodies, true, watch, memory);
}

Body Pipeline::replay(const Subject& subject, const Watch& watch) const {
  if (subject.meanings.empty()) return run(subject.body, watch, subject.memory);
  Watch with_numbers = watch;
  if (watch.after_pass)
    with_numbers.after_pass = [&](std::string_view pass, const Body& body) {
      watch.after_pass(pass, with_extents(body, [&](const Dim& dim) {
                         return with_sizes(with_meanings(dim, subject.meanings), subject.sizes);
                       }));
    };
  const Body general = run_without_sizes(subject.body, with_numbers);
  return run_for_class(with_meanings(general, subject.meanings), with_numbers, subject.memory);
}

}  // namespace tenon
