// ops/scalar/normal.hpp in C, which explains it. formulas.hpp says how these texts are read.
#pragma once

#include <vector>

#include "backends/c/formulas.hpp"

namespace tenon::c99 {

// For ndtr, log_ndtr and its derivatives, ndtri and erfinv.
std::string_view normal_formula(Fn fn);
std::vector<Part> normal_parts(DType dtype);

}  // namespace tenon::c99
