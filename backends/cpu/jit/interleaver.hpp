// Emits the same code for several vectors, with their instructions in turn.
//
// A polynomial is one long chain, each instruction of which waits for the last. The processor looks only a few dozen
// instructions ahead for other work, so the next vector's chain is put within its sight:
//
//     one after the other     a1 a2 a3 b1 b2 b3
//     interleaved             a1 b1 a2 b2 a3 b3
//
// The first vector's code is emitted as usual, and the places where it offered a turn are kept. Each later one offers
// the same turns, and at each the compiler's cursor moves to the next of those places.
#pragma once

#include <asmjit/x86.h>

#include <vector>

#include "core/function_ref.hpp"

namespace tenon::cpu::jit {

class Interleaver {
 public:
  explicit Interleaver(asmjit::x86::Compiler& compiler) : cc_(compiler) {}

  // Calls `emit_vector` with 0, 1 and so on, for up to `most` vectors, and gives their count.
  int emit(int most, FunctionRef<void(int)> emit_vector);

  // The other vectors' instructions may come here. They may change the flags and the spare vectors.
  void take_turns();
  void note_branch() { has_branch_ = true; }

 private:
  asmjit::x86::Compiler& cc_;
  std::vector<asmjit::BaseNode*> turn_ends_;
  std::size_t turn_ = 0;
  bool has_branch_ = false;
};

}  // namespace tenon::cpu::jit
