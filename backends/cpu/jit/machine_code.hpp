// Machine code for routines of the kernel IR, made by asmjit. No compiler is needed, and no page is ever both writable
// and executable: code is copied into a writable page, which then becomes read-only.
#pragma once

#include "backends/cpu/routine_call.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::cpu::jit {

enum class InstructionSet : std::uint8_t { avx2, avx512 };

// Whether this is x86-64, and the system lets a program run code that it has written.
bool is_available();

// Empty if the code cannot be made. Routines with the same text share it.
// One pass of the loop along a row may take up to `longest_step` points, and always takes a vector. Longer steps run
// faster, and their code takes longer to make.
std::function<void(RoutineCall&)> machine_code_for(const ir::Routine& routine, InstructionSet instruction_set,
                                                   int longest_step);

}  // namespace tenon::cpu::jit
