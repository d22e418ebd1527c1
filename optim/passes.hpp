// The passes that need to see a whole graph, and the pipeline that runs them all.
#pragma once

#include <tenon/function.hpp>

#include "graph/rewrite.hpp"

namespace tenon {

// Drops the outputs, carries and operands of loops and branches that nothing uses.
Vars prune(const Vars& outputs, const RewriteContext& context);
Vars merge_loops(const Vars& outputs, const RewriteContext& context);
Vars move_work_out_of_loops(const Vars& outputs, const RewriteContext& context);
Vars narrow_products(const Vars& outputs, const RewriteContext& context);
Vars order_contractions(const Vars& outputs, const RewriteContext& context);
Vars choose_by_measuring(const Vars& outputs, const RewriteContext& context);

// The steps of fusion, in order.
Vars accumulate_products(const Vars& outputs, const RewriteContext& context);
Vars fuse_rows(const Vars& outputs, const RewriteContext& context);
Vars fuse_elementwise(const Vars& outputs, const RewriteContext& context);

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
  bool runs(const Listed& listed) const { return runs(listed.pass) && !disabled_.contains(listed.rule->name); }

 private:
  struct Stage {
    std::string_view name;
    std::vector<const Rewrite*> rules;
    std::function<Vars(const Vars&, const RewriteContext&)> whole_graph = {};
  };
  std::vector<Stage> stages(bool for_bodies = true) const;
  std::vector<Stage> stages_named(const std::vector<std::string>& names) const;
  bool runs(std::string_view pass) const;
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
