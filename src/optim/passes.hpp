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

class Pipeline {
 public:
  // A GraphError if a name in `disable` is unknown.
  Pipeline(const CompileOptions& options, const Transforms& transforms, const RewriteContext::Timer& stopwatch = {});

  // The body's extents must be bound.
  Body run(const Body& body, const RewriteContext::Observer& observer = {}) const;

  std::vector<std::string> rule_names() const;
  std::vector<std::string> pass_names() const;

 private:
  struct Pass {
    std::string_view name;
    std::vector<const Rewrite*> rules;
    Vars (*whole_graph)(const Vars&, const RewriteContext&) = nullptr;
    std::vector<std::string_view> whole_graph_rules = {};
  };
  std::vector<Pass> passes(bool for_bodies = true) const;
  static Body run_pass(const Pass& pass, const Body& body, bool has_bodies, const RewriteContext& context);

  const Transforms& transforms_;
  RewriteContext::Timer stopwatch_;
  Optimize level_;
  Rewrites user_rules_;
  std::set<std::string, std::less<>> disabled_;
};

}  // namespace tenon
