// The parts of a line of graph text that are not names of values.
#pragma once

#include "formats/graphs/scanner.hpp"
#include "graph/op.hpp"

namespace tenon {

Type read_type(Scanner& text);
bool read_flag(Scanner& text);
// The number of a `full`.
Scalar read_scalar(Scanner& text, DType dtype);
// A list of all the elements, in row-major order.
Tensor read_elements(Scanner& text, const Type& type);
// Any field but a body, a tensor, a scalar or a dtype.
void read_field(Scanner& text, const Field& field);

}  // namespace tenon
