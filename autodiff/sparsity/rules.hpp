// How sketches pass through each op. A rule may give too large a set, but never too small a one.
#pragma once

#include <functional>

#include "autodiff/sparsity/sketch.hpp"

namespace tenon::sparsity {

// Sets the results from the operands, which it may take. What follows from the node alone is worked out when the rule
// is made, since a loop runs it at each step.
using SketchRule = std::function<void(Sketches& x, std::span<Sketch> y)>;

// For any op.
SketchRule rule_for(const Node& node, Sets& sets);

// ---- What that chooses from. Each gives an empty rule where it does not apply, as to a named extent ----

// elementwise_rules.cpp
SketchRule elementwise_rule(const Node& node, Sets& sets);
// moving_rules.cpp
SketchRule view_rule(const Node& node, Sets& sets);
SketchRule embed_rule(const Node& node, Sets& sets);
SketchRule concatenate_rule(const Node& node, Sets& sets);
SketchRule gather_rule(const Node& node, Sets& sets);
SketchRule scatter_rule(const Node& node, Sets& sets);
// summing_rules.cpp
SketchRule reduce_rule(const Node& node, Sets& sets);
SketchRule cumulative_rule(const Node& node, Sets& sets);
SketchRule recurrence_rule(const Node& node, Sets& sets);
SketchRule solve_rule(const Node& node, Sets& sets);
SketchRule least_squares_rule(const Node& node, Sets& sets);
SketchRule contract_rule(const Node& node, Sets& sets);
SketchRule convolve_rule(const Node& node, Sets& sets);
// body_rules.cpp
SketchRule branch_rule(const Node& node, Sets& sets);
SketchRule loop_rule(const Node& node, Sets& sets);
SketchRule linear_solve_rule(const Node& node, Sets& sets);

// For an op with no rule of its own: each element depends on all the operands, but along axes that the op keeps apart.
SketchRule mixing_rule(const Node& node, Sets& sets);

}  // namespace tenon::sparsity
