// The passes that need to see a whole graph, and the pipeline that runs them all.
#pragma once

#include <tenon/options.hpp>

#include "graph/rewrite.hpp"

namespace tenon {

// Each pass comes with the names and descriptions of its rules.
Vars inline_composites(const Vars& outputs, const RewriteContext& context);
// Whether that pass has work to do, in bodies too.
bool needs_inlining(const Vars& outputs);
const Rewrites& inlining_rules();
Vars prune(const Vars& outputs, const RewriteContext& context);
const Rewrites& pruning_rules();
Vars bypass_unchanged(const Vars& outputs, const RewriteContext& context);
const Rewrites& bypassing_rules();
Vars merge_loops(const Vars& outputs, const RewriteContext& context);
const Rewrites& loop_merging_rules();
Vars move_work_out_of_loops(const Vars& outputs, const RewriteContext& context);
const Rewrites& hoisting_rules();
// It is no pass, since it runs only when a plan would otherwise be refused.
Body with_histories_that_fit(const Body& body);
// What the loops read and write, in the largest call.
double bytes_held_by_loops(const Vars& outputs);
Vars narrow_products(const Vars& outputs, const RewriteContext& context);
const Rewrites& narrowing_rules();
Vars drop_unused_vectors(const Vars& outputs, const RewriteContext& context);
const Rewrites& unused_vector_rules();
Vars order_contractions(const Vars& outputs, const RewriteContext& context);
const Rewrites& ordering_rules();
Vars choose_by_measuring(const Vars& outputs, const RewriteContext& context);
const Rewrites& measuring_rules();

// The steps of fusion, in order.
Vars fuse_gathers(const Vars& outputs, const RewriteContext& context);
const Rewrites& gather_fusion_rules();
Vars align_shapes(const Vars& outputs, const RewriteContext& context);
const Rewrites& aligning_rules();
Vars split_components(const Vars& outputs, const RewriteContext& context);
const Rewrites& splitting_rules();
Vars fuse_blocks(const Vars& outputs, const RewriteContext& context);
const Rewrites& block_fusion_rules();
Vars accumulate_products(const Vars& outputs, const RewriteContext& context);
const Rewrites& accumulating_rules();
Vars fuse_lanes(const Vars& outputs, const RewriteContext& context);
const Rewrites& lane_fusion_rules();
Vars fuse_rows(const Vars& outputs, const RewriteContext& context);
const Rewrites& row_fusion_rules();
Vars fuse_elementwise(const Vars& outputs, const RewriteContext& context);
const Rewrites& elementwise_fusion_rules();
Vars fuse_sums(const Vars& outputs, const RewriteContext& context);
const Rewrites& sum_fusion_rules();

// Whether `for_any_size` made it.
bool needs_no_sizes(const Rule& rule);
bool needs_no_sizes(const Pass& pass);
Rewrite as_rewrite(const Rule& rule);
Vars run_users_pass(const Pass& pass, const Vars& outputs, const RewriteContext& context);

// What a debugger asks of one run of the pipeline.
struct Watch {
  RewriteContext::Observer before_firing = {};
  std::function<void(std::string_view pass, const Body&)> after_pass = {};
  std::vector<std::string> passes = {};  // In place of the usual ones.
};

// Whether passes may add to a plan's memory, within one budget, where that makes it faster.
enum class Memory : std::uint8_t { traded_for_time, saved };

// A body as the pipeline meets it on the way to one call's plan. If it has names, `meanings` has what stands for them
// in the call's class.
struct Subject {
  Body body;
  Meanings meanings = {};
  Extents sizes = {};
  Memory memory = Memory::traded_for_time;
};

class Pipeline {
 public:
  // A GraphError if a name in `disable` is unknown.
  Pipeline(const CompileOptions& options, const Transforms& transforms, const RewriteContext::Timer& stopwatch = {});

  // All the passes, on a body whose extents are numbers.
  Body run(Body body, const Watch& watch = {}, Memory memory = Memory::traded_for_time) const;
  // The same in two halves. The first takes a body with names, and the second one with sizes in their place.
  Body run_without_sizes(const Body& body, const Watch& watch = {}) const;
  Body run_for_class(Body body, const Watch& watch, Memory memory) const;
  // Whichever of those two ways a call takes. The result may hold sizes; the bodies that `after_pass` sees do not.
  Body replay(const Subject& subject, const Watch& watch = {}) const;
  // Whether a user's rule or pass must see numbers for extents, or products are to be measured.
  bool needs_numbers() const { return needs_numbers_; }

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
  // Those that follow it: first the ones that need no sizes, and then the ones that weigh costs.
  std::vector<Stage> general_stages(bool for_bodies) const;
  std::vector<Stage> sized_stages(bool for_bodies, bool simplifies_first) const;
  Stage simplifying_stage() const;
  static Stage pruning_stage();
  std::vector<Stage> all_stages() const;
  std::vector<Stage> stages_named(const std::vector<std::string>& names) const;
  bool runs(const Stage& stage) const;
  bool may_have_bodies(const Body& body) const;
  Body inlined(Body body, const Watch& watch) const;
  Body run_sized_stages(Body body, bool has_bodies, bool simplifies_first, const Watch& watch, Memory memory) const;
  Body run_stages(const std::vector<Stage>& stages, Body body, bool has_bodies, const Watch& watch,
                  Memory memory = Memory::traded_for_time) const;
  static Body run_stage(const Stage& stage, const Body& body, bool has_bodies, const RewriteContext& context);

  const Transforms& transforms_;
  RewriteContext::Timer stopwatch_;
  Optimize level_;
  bool needs_numbers_;
  Rewrites user_rules_;
  std::vector<Pass> user_passes_;
  std::set<std::string, std::less<>> disabled_;
};

// A GraphError that suggests the nearest, unless the name is known. `kind` is what it should be the name of.
void require_known(const std::string& name, const std::vector<std::string>& known, std::string_view kind);

}  // namespace tenon
