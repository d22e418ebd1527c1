// Times a workload as generated C, beside Tenon's own kernels on one thread.
#pragma once

#include <tenon/function.hpp>

namespace bench {

// Prints the name, the microseconds of Tenon and of the C, their ratio, the seconds taken to write and compile the C,
// and the largest difference between the results, relative to the largest result. The environment's CC names the
// compiler; the default is cc.
void race_with_c(const std::string& name, const tenon::Function& function, const tenon::Tensors& arguments);

}  // namespace bench
