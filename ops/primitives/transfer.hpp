// What layout puts between devices.
#pragma once

#include "core/array.hpp"
#include "graph/emit.hpp"

namespace tenon {

// The operand, on the other side of the bus.
struct Transfer {
  static constexpr bool differentiated = false;
  bool to_gpu;

  std::string_view name() const { return to_gpu ? "to_gpu" : "to_cpu"; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  static void reference(const Tensors& x, const Tensor& y) { copy_elements(y, x[0]); }
  // Each element crosses once, and is counted as it is written.
  static double elements_read(const Node&, std::size_t) { return 0; }
};

}  // namespace tenon
