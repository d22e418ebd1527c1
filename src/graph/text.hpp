// Graphs as text.
#pragma once

#include "graph/op.hpp"

namespace tenon {

std::string to_text(const Body& body);
// The top few levels of a value, on one line: `log(add(1, x))`.
std::string to_expression(const Var& value);

}  // namespace tenon
