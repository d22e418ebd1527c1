// The one loop primitive, behind scan and while_loop.
#pragma once

#include "graph/value_map.hpp"
#include "ops/build.hpp"

namespace tenon {

// Runs its body at positions [0, steps), downwards if `reverse`. An upward loop may stop early. Stacked outputs have
// `length` rows, and those that are not reached are zero.
//
//   operands    steps,      initial carries, sequences, captured values
//   parameters              carries,         items,     captured values
//   results     keep going, next carries,    outputs
//   outputs     steps run,  last carries,    stacked outputs
struct Loop {
  Body body;
  Dim length;
  int carries, sequences;
  bool reverse;

  static std::string_view name() { return "loop"; }
  static Traits traits() { return {.opaque = true, .can_fail = true}; }
  Fields fields() {
    return {
        {"body", &body}, {"length", &length}, {"carries", &carries}, {"sequences", &sequences}, {"reverse", &reverse}};
  }
  Types infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  Vars jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Vars batch(const Batching& given) const;
  void check(const Form& form) const;
};

// A loop and its operands, laid out for rules to read and change.
struct LoopParts {
  struct Link {
    Var parameter, operand;
    Var next = {};  // Carries only.
    std::size_t position =
        0;  // Of the operand, in the node that the link was read from. A carry's output has the same.
  };
  using Links = std::vector<Link>;
  struct Outputs {
    Var steps;
    Vars carries, stacked;
  };

  LoopParts(const Dim& rows, bool downwards, const Var& step_count);
  LoopParts(const Loop& loop, const Vars& operands);

  // Each adds a link, and returns its new parameter, for the caller to copy.
  const Var& add_carry(const Var& initial);
  const Var& add_sequence(const Var& sequence);
  const Var& add_captured(const Var& value);

  bool stops_early() const { return uniform_value(keep_going) != 1; }
  // Whether it is sure to take `length` steps.
  bool runs_all_rows() const;
  Links links() const { return joined(joined(carries, sequences), captured); }
  Vars results() const;
  void set_results(const Vars& results);
  // Sorts a list that has an entry for each output of the node.
  Outputs sorted_out(const Vars& of_outputs) const;
  // Which of the body's values are linear, given which operands are.
  ValueMap<bool> linear_values(const std::vector<bool>& linear_operands) const;
  // Keeps only so many rows, and makes it a LimitError to need more. A loop that stops early gains a last carry.
  void shorten_to(const Dim& rows);
  // Leaves out the sequences and captured values that the body does not use.
  Outputs emit() const;

  Dim length;
  bool reverse;
  Var steps, keep_going;
  Links carries, sequences, captured;
  Vars outputs;
};

Var first_rows_of(const Var& sequence, const Dim& rows);
Vars parameters_of(const LoopParts::Links& links);
Vars operands_of(const LoopParts::Links& links);
Vars nexts_of(const LoopParts::Links& links);

}  // namespace tenon
