// The passes that need to see a whole graph, and the pipeline that runs them all.
#pragma once

#include <tenon/options.hpp>

#include "graph/rewrite.hpp"

namespace tenon {

// Each pass comes with the names and descriptions of its rules.
Vars inline_composites(const Vars& outputs, const RewriteContext& context);
const Rewrites& inlining_rules();
Vars prune(const Vars& outputs, const RewriteContext& context);
const Rewrites& pruning_rules();
Vars merge_loops(const Vars& outputs, const RewriteContext& context);
const Rewrites& loop_merging_rules();
Vars move_work_out_of_loops(const Vars& outputs, const RewriteContext& context);
const Rewrites& hoisting_rules();
Vars narrow_products(const Vars& outputs, const RewriteContext& context);
const Rewrites& narrowing_rules();
Vars order_contractions(const Vars& outputs, const RewriteContext& context);
const Rewrites& ordering_rules();
Vars choose_by_measuring(const Vars& outputs, const RewriteContext& context);
const Rewrites& measuring_rules();

// The steps of fusion, in order.
Vars accumulate_products(const Vars& outputs, const RewriteContext& context);
const Rewrites& accumulating_rules();
Vars fuse_lanes(const Vars& outputs, const RewriteContext& context);
const Rewrites& lane_fusion_rules();
Vars fuse_rows(const Vars& outputs, const RewriteContext& context);
const Rewrites& row_fusion_rules();
Vars fuse_elementwise(const Vars& outputs, const RewriteContext& context);
const Rewrites& elementwise_fusion_rules();

Rewrite as_rewrite(const Rule& rule);
Vars run_users_pass(const Pass& pass, const Vars& outputs, const RewriteContext& context);

// What a debugger asks of one run of the pipeline.
struct Watch {
  RewriteContext::Observer before_firing = {};
  std::function<void(std::string_view pass, const Body&)> after_pass = {};
  std::vector<std::string> passes = {};  // In place of the usual ones.
};

class Pipeline {
 public:
  // A GraphError if a name in `disable` is unknown.
  Pipeline(const CompileOptions& options, const Transforms& transforms, const RewriteContext::Timer& stopwatch = {});

  // The body's extents must be bound.
  Body run(Body body, const Watch& watch = {}) const;

  struct Listed {
    std::string_view pass;
    const Rewrite* rule;  // With no `apply` if its pass sees the whole graph.
  };
  // In the order in which they are tried. A rule is listed under each pass that tries it.
  std::vector<Listed> rules() const;
  std::vector<std::string> rule_names() const;
  std::vector<std::string> pass_names() const;
  // Whether the options let it run.
  bool runs(const Listed& listed) const;
  // Whether a pass runs under Optimize::none too.
  bool is_required(std::string_view pass) const;
  bool is_final(std::string_view pass) const;

 private:
  struct Stage {
    std::string_view name;
    std::vector<const Rewrite*> rules;
    std::function<Vars(const Vars&, const RewriteContext&)> whole_graph = {};
    bool is_required = false;  // Kernels need it, so it runs under Optimize::none too.
    // Bodies normally go first, so that work can leave several loops.
    bool bodies_go_last = false;
    bool is_final = false;  // No pass understands what it makes.
  };
  static Stage inlining_stage();
  // Those that follow it.
  std::vector<Stage> stages(bool for_bodies) const;
  std::vector<Stage> all_stages() const;
  std::vector<Stage> stages_named(const std::vector<std::string>& names) const;
  bool runs(const Stage& stage) const;
  static Body run_stage(const Stage& stage, const Body& body, bool has_bodies, const RewriteContext& context);

  const Transforms& transforms_;
  RewriteContext::Timer stopwatch_;
  Optimize level_;
  Rewrites user_rules_;
  std::vector<Pass> user_passes_;
  std::set<std::string, std::less<>> disabled_;
};

// A GraphError that suggests the nearest, unless the name is known. `kind` is what it should be the name of.
void require_known(const std::string& name, const std::vector<std::string>& known, std::string_view kind);

}  // namespace tenon
