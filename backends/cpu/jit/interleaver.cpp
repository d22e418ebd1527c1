#include "backends/cpu/jit/interleaver.hpp"

#include <algorithm>
#include <bit>

#include "backends/cpu/jit/tuning.hpp"

namespace tenon::cpu::jit {

int Interleaver::emit(int most, FunctionRef<void(int)> emit_vector) {
  emit_vector(0);
  take_turns();
  const int affordable = tuning::most_instructions / static_cast<int>(turn_ends_.size());
  const int fitting = std::max(
      std::min({most, has_branch_ ? tuning::most_interleaved_with_branches : tuning::most_interleaved, affordable}), 1);
  // A power of two divides more rows.
  const int vectors = static_cast<int>(std::bit_floor(static_cast<unsigned>(fitting)));
  for (int vector = 1; vector < vectors; ++vector) {
    cc_.setCursor(turn_ends_[turn_ = 0]);
    emit_vector(vector);
    take_turns();
  }
  return vectors;
}

void Interleaver::take_turns() {
  turn_ends_.resize(std::max(turn_ends_.size(), turn_ + 1));
  turn_ends_[turn_++] = cc_.cursor();
  if (turn_ < turn_ends_.size()) cc_.setCursor(turn_ends_[turn_]);
}

}  // namespace tenon::cpu::jit
