// What a Function is a handle on.
#pragma once

#include <tenon/function.hpp>
#include <tenon/text.hpp>

#include <list>
#include <mutex>

#include "graph/leaves.hpp"
#include "optim/exchanges/chain.hpp"
#include "runtime/memory/destinations.hpp"
#include "runtime/memory/journal.hpp"
#include "runtime/memory/kept_forms.hpp"
#include "runtime/plans.hpp"
#include "runtime/stopwatch.hpp"

namespace tenon {

class detail::Compiled {
 public:
  Compiled(const Vars& inputs, const Vars& outputs, const CompileOptions& options);

  void run(std::span<const Tensor> arguments, Tensors& results);
  void run_into(std::span<const Tensor> arguments, const Tensors& results);
  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> arguments) const { return plans_->plan_for(arguments); }

  const Graph& graph() const { return graph_; }
  // If the graph uses a group of ranks, the last of these is the function's own: it takes the last token.
  const Vars& state() const { return state_; }
  bool uses_a_group() const { return !communicators_.empty(); }
  // A GraphError if it does. `holder` is what cannot hold one.
  void require_no_group(std::string_view holder) const;

  // ---- For debugging ----

  // From inputs and state to outputs and updates, as written.
  Body bound_for(std::span<const Tensor> arguments) const { return plans_->bound_for(arguments); }
  Subject subject_for(std::span<const Tensor> arguments) const { return plans_->subject_for(arguments); }
  // What that body takes: the arguments, then a snapshot of the state, all on the CPU.
  Tensors with_state(std::span<const Tensor> arguments) const;
  // Which of that body's parameters are updated.
  const std::vector<std::size_t>& updated() const { return plans_->updated(); }
  const KeptForms& kept_forms() const { return kept_forms_; }
  // What messages call each of its results.
  std::vector<std::string> result_names() const;
  const CompileOptions& options() const { return options_; }
  const Pipeline& pipeline() const { return pipeline_; }
  const Backend& backend() const { return backend_; }
  Stopwatch& stopwatch() { return stopwatch_; }

 private:
  // The memory of one call in progress. Frames are kept and reused, whatever the plan.
  struct Frame {
    std::unique_ptr<Buffer> workspace, device_workspace;
    std::vector<std::byte*> externals, device_addresses;
    Tensors arguments, results;
    Destinations destinations;
    Journal journal;
    bool wants_team = false;
  };
  class Lease;

  // Takes hold of the arguments, and gives their plan.
  std::shared_ptr<const Plan> begin(std::span<const Tensor> arguments, Frame& frame) const;
  // Runs the plan into the frame's results.
  void finish(const Plan& plan, Frame& frame);
  void check_and_execute(const Plan& plan, Frame& frame);
  // The state must be locked, and on the function's device.
  void execute(const Plan& plan, Frame& frame, int threads);

  Graph graph_;
  CompileOptions options_;  // But for the updates.
  Vars state_;
  Communicators communicators_;
  VariableLock::Claims claims_, claims_to_move_;  // Moving the state to another device writes all of it.
  const Backend& backend_;
  Stopwatch stopwatch_;
  Pipeline pipeline_;
  std::unique_ptr<Plans> plans_;
  KeptForms kept_forms_;

  std::mutex mutex_;
  std::list<Frame> idle_frames_;
};
using detail::Compiled;

// Throws for an empty handle.
Compiled& compiled_of(const Function& function);
Firing firing_of(const RewriteEvent& event, std::int64_t number);

}  // namespace tenon
