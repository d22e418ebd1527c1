// Runs a body whose dtypes have both 4 and 8 bytes, with every register full.
//
// Otherwise one i64, such as a position in a mask or the counter of a random draw, would halve the width of all the
// work on f32 around it. Here a value of 8 bytes is two registers, and an instruction that reads or makes one is
// emitted for each half. For  where(i < j, x, 0)  on AVX2 that is two comparisons of 4 elements, one shuffle that joins
// their masks, and one selection of 8.
#pragma once

#include "backends/cpu/jit/access.hpp"

namespace tenon::cpu::jit {

// Whether enough of a vectorisable routine's work is on narrow dtypes.
bool repays_mixed_sizes(const ir::Routine& routine);

// One vector of a vectorisable routine, at the emitter's full width. All its elements are present.
void run_with_mixed_sizes(Emitter& e, const ir::Routine& routine, FunctionRef<Strided(const ir::Address&)> elements_at);

}  // namespace tenon::cpu::jit
