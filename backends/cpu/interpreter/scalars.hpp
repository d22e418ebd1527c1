// Interprets any routine, one instruction and one element at a time.
#pragma once

#include "backends/cpu/interpreter/vector_loops.hpp"
#include "backends/cpu/routine_call.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::cpu {

// For an `apply`, a `cast` or a `select`.
VectorLoop loop_for(const ir::Instruction& instruction, const ir::Routine& routine);

// What a loop makes of one element of each operand.
ir::Word on_one_element(VectorLoop loop, ir::Word a, ir::Word b, ir::Word c, std::int64_t result_bytes) noexcept;

class ScalarInterpreter {
 public:
  // The routine must outlive it.
  explicit ScalarInterpreter(const ir::Routine& routine);

  void run(RoutineCall& call) const;
  std::int64_t scratch_bytes() const;

 private:
  class Run;

  const ir::Routine& routine_;
  std::vector<ir::Word> initial_;  // Of each value: the constants are set.
  std::vector<VectorLoop> loops_;  // For each value, the loop that computes it, if any.
  std::size_t most_carries_ = 0;
};

}  // namespace tenon::cpu
