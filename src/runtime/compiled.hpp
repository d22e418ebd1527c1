// What a Function is a handle on.
#pragma once

#include <list>
#include <mutex>

#include "core/array.hpp"
#include "graph/leaves.hpp"
#include "optim/passes.hpp"
#include "runtime/program.hpp"
#include "runtime/stopwatch.hpp"

namespace tenon {

// The program for one set of sizes and strides.
struct Plan {
  std::vector<Array> arguments;  // Only their dtypes, shapes and strides.
  std::vector<Array> results;    // Likewise.
  Program program;

  bool fits(std::span<const Tensor> given) const;
};

class detail::Compiled {
 public:
  Compiled(const Vars& inputs, const Vars& outputs, const CompileOptions& options);

  void run(std::span<const Tensor> arguments, Tensors& results);
  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> arguments);
  Body optimised_for(std::span<const Tensor> arguments, const RewriteContext::Observer& observer = {}) const;

  const Vars& inputs() const { return inputs_; }
  const Vars& state() const { return state_; }

 private:
  // The memory of one call in progress. Frames are kept and reused, whatever the plan.
  struct Frame {
    std::unique_ptr<Buffer> workspace;
    std::vector<std::byte*> externals;
    Tensors arguments, results;
  };
  class Lease;
  class StateLock;
  struct Use {
    Variable* variable;
    bool writes;
  };

  Plan make_plan(std::span<const Tensor> arguments) const;

  Vars inputs_, state_;
  Body body_;  // From inputs and state to outputs and updates.
  std::vector<std::size_t> updated_;
  std::vector<Use> uses_;  // By address, so that no two calls can wait for each other.
  const Backend& backend_;
  Stopwatch stopwatch_;
  Pipeline pipeline_;

  std::mutex mutex_;
  std::list<std::shared_ptr<const Plan>> plans_;  // The latest used comes first.
  std::list<Frame> idle_frames_;
};
using detail::Compiled;

}  // namespace tenon
