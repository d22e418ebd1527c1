// Loads and stores of one vector, at any stride. They touch no element beyond the end of a row.
#pragma once

#include "backends/cpu/jit/emitter.hpp"

namespace tenon::cpu::jit {

// Where the elements of a vector are.
struct Strided {
  DType dtype;
  x86::Mem first;
  std::optional<std::int64_t> stride;  // In elements, if it is known.
  x86::Gp unknown_stride = {};
};

// Which elements of a vector exist: all, or else the first `count`, which are those of `mask`.
struct Present {
  std::optional<Vector> mask = {};
  x86::Gp count = {};
};

// The vector that starts so many elements further on.
Strided advanced(Emitter& e, const Strided& elements, int count);

Vector load(Emitter& e, const Strided& from, const Present& present);
void store(Emitter& e, const Strided& to, const Vector& value, const Present& present);

}  // namespace tenon::cpu::jit
