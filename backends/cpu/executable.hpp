// A routine of the kernel IR, ready to run on the CPU: as machine code where that can be had, and else interpreted.
#pragma once

#include <memory>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/routine_call.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::cpu {

// Whether the processor, the system and TENON_MACHINE_CODE all allow it.
bool can_run_machine_code();

class Executable {
 public:
  Executable(ir::Instance instance, Execution execution);

  // Throws only if a check fails.
  void run(std::byte* const* arrays, const Range* box, std::byte* scratch) const;

  const std::shared_ptr<const ir::Instance>& instance() const { return instance_; }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  bool is_machine_code() const { return is_machine_code_; }

 private:
  std::shared_ptr<const ir::Instance> instance_;
  std::function<void(RoutineCall&)> run_;
  std::int64_t scratch_bytes_ = 0;
  bool is_machine_code_ = false;
};

}  // namespace tenon::cpu
