// The scalar functions and casts, as C expressions. The functions that those call are added to the module.
#pragma once

#include "backends/c/module.hpp"

namespace tenon::c99 {

// The operands bind at least as tightly as a subscript does.
std::string applied(Module& module, Fn fn, DType dtype, const Texts& operands);
std::string converted(Module& module, DType from, DType to, const std::string& operand);
// The name of a function that gives  a * b + c,  in one instruction where the processor has it.
std::string multiply_add(Module& module, DType dtype);

}  // namespace tenon::c99
