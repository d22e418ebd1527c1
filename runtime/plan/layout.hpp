// Folds views into strides, and adds a copy wherever that cannot be done or a value is on the wrong device.
#pragma once

#include "graph/value_map.hpp"
#include "ops/primitives/transfer.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon {

// A value's elements, in the buffer of a parameter, a constant or a kernel's output.
struct Placement {
  Var owner;
  View view;
  bool on_gpu = false;
};

struct Layout {
  Body body;  // Each result is the whole of a kernel's output that no other result has.
  ValueMap<Placement> placements;
  ValueMap<bool> is_written;  // Buffers of which some node makes a later version: see in_place.hpp.
  bool has_writes = false;
  bool has_gaps = false;  // Some result is not dense.

  const Var& owner_of(const Var& value) { return placements[value].owner; }
  // Whether the value is its owner's whole buffer, in row-major order.
  bool fills_owner(const Var& value);
};

// `strides` has those of each parameter. Those of the first results may follow, and the other results are dense.
// The results are on the back end's device, and so are the parameters, but for those listed as `on_host`.
Layout lay_out(const Body& body, const std::vector<Shape>& strides, const Backend& backend,
               const std::vector<std::size_t>& on_host);

Dim bytes_of(const Var& value);

// Whether it takes a kernel to compute the node.
bool is_computed(const Node& node);

}  // namespace tenon
