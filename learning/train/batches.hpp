// Data sets: tensors whose axis 0 counts the same examples.
#pragma once

#include <tenon/batches.hpp>

namespace tenon::train {

// A ShapeError unless there are some, and as many in each tensor. `what` names the data.
std::int64_t count_examples(const Tensors& data, std::string_view what);
// Inputs for any number of the examples.
Vars inputs_for(const Tensors& data, const Dim& count);

}  // namespace tenon::train
