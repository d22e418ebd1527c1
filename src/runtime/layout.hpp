// Folds views into strides, and adds a copy wherever that cannot be done.
#pragma once

#include "graph/value_map.hpp"
#include "runtime/backend.hpp"

namespace tenon {

// A value's elements, in the buffer of a parameter, a constant or a kernel's output.
struct Placement {
  Var owner;
  View view;
};

struct Layout {
  Body body;  // Each result fills a kernel's output that no other result has.
  ValueMap<Placement> placements;

  // Whether the value is its owner's whole buffer, in row-major order.
  bool fills_owner(const Var& value);
};

Layout lay_out(const Body& body, const std::vector<Extents>& parameter_strides, const Backend& backend);

// Whether it takes a kernel to compute the node.
bool is_computed(const Node& node);

}  // namespace tenon
