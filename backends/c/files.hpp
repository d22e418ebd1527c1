// A function as a C99 file and its header.
//
//     preparation   fixes sizes and weights, and runs the passes
//     backend       prints a static function for each kernel that the planner asks for; see kernels.hpp
//     steps         calls those in order, on places in the workspace
//     files         adds the entry points and the header
#pragma once

#include <tenon/function.hpp>

namespace tenon::c99 {

struct Files {
  std::string source, header;
};

// `name` may be any text, and so may `header_file`, by which the source includes the header.
Files files_for(const Function& function, const Tensors& arguments, std::string_view name,
                std::string_view header_file);

}  // namespace tenon::c99
