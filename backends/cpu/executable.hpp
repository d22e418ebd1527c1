// A routine of the kernel IR, ready to run on the CPU: as machine code where that can be had, and else interpreted.
#pragma once

#include <memory>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/routine_call.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::cpu {

class TileInterpreter;

// Whether the processor, the system and TENON_MACHINE_CODE all allow it.
bool can_run_machine_code();

class Executable {
 public:
  // If the instance has sizes, only what `at` gives can run.
  Executable(ir::Instance instance, Execution execution);
  // The same code, with the numbers of one call.
  Executable at(Sizes sizes) const;

  // Throws only if a check fails.
  void run(std::byte* const* arrays, const Range* box, std::byte* scratch) const;

  std::shared_ptr<const ir::Instance> instance() const { return {code_, &code_->instance}; }
  std::int64_t scratch_bytes() const;
  bool is_machine_code() const { return code_->is_machine_code; }

 private:
  struct Code {
    ir::Instance instance;
    std::function<void(RoutineCall&)> run = {};  // Empty if it is interpreted in tiles.
    std::int64_t scratch_bytes = 0;
    bool is_machine_code = false;
  };
  void take(Sizes sizes);

  std::shared_ptr<const Code> code_;
  std::shared_ptr<const TileInterpreter> tiles_;
  Extents arguments_;
  Extents sizes_;  // For the words of a refusal.
};

}  // namespace tenon::cpu
