#pragma once

#include "backends/cpu/jit/emitter.hpp"

namespace tenon::cpu::jit {

// Adds the routine to the compiler, as a function of a RoutineCall*.
void generate(const ir::Routine& routine, InstructionSet instruction_set, int longest_step, x86::Compiler& compiler);

}  // namespace tenon::cpu::jit
