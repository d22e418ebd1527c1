// Setting many shared variables from named tensors: all of them, or none.
#pragma once

#include "formats/tensors/tensor_source.hpp"

namespace tenon::nn {

using NamedVariables = std::map<std::string, Var>;
using NamedTypes = std::map<std::string, Type>;

// Lazy copies, all from one moment.
NamedTensors values_of(const NamedVariables& variables);
NamedTypes types_of(const NamedVariables& variables);
NamedTypes types_of(const NamedTensors& values);
// Lines, each after a newline, that list the missing, extra and misshapen names. Empty if the types fit.
std::string misfits(const NamedTypes& wanted, const NamedTypes& given);

// A variable, and the tensor that it is to get. That must have its shape, once transposed, and is cast to its dtype.
struct Assignment {
  Var variable;
  std::string source_name;
  bool transposed = false;
};
// Each variable may be listed once. From a file, this needs no memory beyond that of the variables.
void assign(const std::vector<Assignment>& assignments, const TensorSource& source);
// Whether two assignments would give one variable the same value.
bool agree(const Assignment& a, const Assignment& b, const TensorSource& source);

}  // namespace tenon::nn
