// A whole graph, and its text. <tenon/graph.hpp> reads it back.
#pragma once

#include <tenon/update.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// What `compile` takes.
struct Graph {
  Vars inputs, outputs;
  Updates updates = {};
};

/// Options of `to_text`.
struct TextOptions {
  ByName _ = {};
  bool sources = false;   ///< Says which call, on which line, made each node.
  bool constants = true;  ///< Lists the elements of large constants at the end, which parsing needs.
  bool state = false;     ///< Lists the values of shared variables too. Without them they parse as zeros.
};
/// One node to a line, with bodies indented. Deterministic.
std::string to_text(const Graph&, TextOptions = {});

}  // namespace tenon
#pragma GCC visibility pop
