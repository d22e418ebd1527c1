// The passes that need to see a whole graph, and the pipeline that runs them all.
#pragma once

#include <tenon/function.hpp>

#include "graph/rewrite.hpp"

namespace tenon {

// Drops the outputs, carries and operands of loops and branches that nothing uses. Its rule is "prune-outputs".
Vars prune(const Vars& outputs, const RewriteContext& context);

// Gathers elementwise work into Fused nodes. Its rules are "fuse-elementwise" and "fuse-epilogue".
Vars fuse(const Vars& outputs, const RewriteContext& context);

class Pipeline {
 public:
  // A GraphError if a name in `disable` is unknown.
  explicit Pipeline(const CompileOptions& options);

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
  std::vector<Pass> passes() const;

  Optimize level_;
  Rewrites user_rules_;
  std::set<std::string, std::less<>> disabled_;
};

}  // namespace tenon
