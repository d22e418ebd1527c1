// Built in place of the rest of this folder where the processor is not x86-64.
#include "backends/cpu/jit/machine_code.hpp"

namespace tenon::cpu::jit {

bool is_available() { return false; }

std::function<void(RoutineCall&)> machine_code_for(const ir::Routine&, InstructionSet, int) { return {}; }

}  // namespace tenon::cpu::jit
