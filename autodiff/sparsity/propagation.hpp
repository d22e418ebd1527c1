// Finds the pattern of a linear graph, such as that of J v, by running it on sketches in place of numbers.
//
// For y = x[1:] * x[:-1] with three elements, J v is  v[1:] * x[:-1] + x[1:] * v[:-1]:
//
//     v                 {0}    {1}    {2}
//     v[1:] * x[:-1]    {1}    {2}              x is `fixed`: it may be any number, but does not depend on v
//     x[1:] * v[:-1]    {0}    {1}
//     J v               {0,1}  {1,2}            the rows of the pattern
//
// The graph is the one that computes the values. So the pattern follows `stop_gradient` and users' rules unaided, and a
// Hessian's is found from H v in the same way. An op needs a rule here only if it is applied to tangents.
#pragma once

#include "autodiff/sparsity/rules.hpp"

namespace tenon::sparsity {

// The body takes one vector and gives another, whose extents are numbers. Any other input may hold any numbers.
Pattern pattern_of(const Body& linear);

// A body, made ready to run on sketches many times.
class Propagation {
 public:
  // The first `changing` parameters are given anew for each run.
  Propagation(const Body& body, std::size_t changing, Sets& sets);

  // Takes the other parameters, and does the work that depends only on those.
  void prepare(std::span<const Sketch> invariants);
  // Takes the changing parameters, and puts the results in their place.
  void run(Sketches& values);

 private:
  struct Use {
    std::size_t slot;
    bool is_last = false;  // So the sketch may be taken, and changed in place.
  };
  struct Task {
    const Node* node;
    std::vector<Use> operands;
    std::size_t first_result;
    bool has_bodies;
    std::optional<bool> is_foldable = {};
    SketchRule rule = {};  // Made when it is first needed.
  };

  void mark_last_uses();
  void perform(Task& task);
  bool fold(Task& task, std::span<Sketch> results);
  void take(const std::vector<Use>& uses, Sketches& taken);

  Sets& sets_;
  std::size_t changing_;
  std::vector<Task> invariant_tasks_, changing_tasks_;
  std::vector<Use> results_;
  std::vector<bool> slot_changes_;
  Sketches slots_;  // One for each parameter, and then for each value.
  Sketches operands_;
};

}  // namespace tenon::sparsity
