// Setting many shared variables from named tensors: all of them, or none.
#pragma once

#include "graph/node.hpp"

namespace tenon::nn {

using NamedVariables = std::map<std::string, Var>;
using NamedTypes = std::map<std::string, Type>;

NamedTensors values_of(const NamedVariables& variables);
NamedTypes types_of(const NamedVariables& variables);
// Lines, each after a newline, that list the missing, extra and misshapen names. Empty if the values fit.
std::string misfits(const NamedTypes& wanted, const NamedTensors& values);
// The values must fit.
void assign(const NamedVariables& variables, const NamedTensors& values);

}  // namespace tenon::nn
