// Graphs as text.
#pragma once

#include <tenon/text.hpp>

#include "graph/node.hpp"

namespace tenon {

inline constexpr int text_version = 1;

struct Line {
  std::string text;
  int depth = 0;                        // Of bodies.
  NodePtr node = {};                    // Null for `update` and `return`.
  std::string label = {};               // The text, without the names of other lines or a number of its own.
  std::vector<std::size_t> reads = {};  // The lines that define its operands.
};

struct Listing {
  std::vector<Line> lines;
  Tensors data;  // What the lines call @0, @1 and so on.

  // Without the data.
  std::string text() const;
};
Listing listing_of(const Graph& graph, TextOptions options = {});

inline Graph graph_of(const Body& body) { return {body.parameters, body.results}; }
// Without the elements of large constants.
std::string to_text(const Body& body);
// The top few levels of a value, on one line: `log(add(1, x))`.
std::string to_expression(const Var& value);

}  // namespace tenon
