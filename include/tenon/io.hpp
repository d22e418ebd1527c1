// Tensors from files.
#pragma once

#include <tenon/tensor.hpp>

#include <filesystem>

namespace tenon {

/// Reads an IDX file, gzipped or not. i8 and i16 widen to i32.
Tensor load(const std::filesystem::path&);

}  // namespace tenon
