// ONNX, which tenon-opt may have been built without. Then each of these is an Error that says so.
#pragma once

#include "sizes.hpp"

namespace tenon::opt {

Graph read_onnx(const std::filesystem::path& path, const NamedSizes& sizes);
void write_onnx(const std::filesystem::path& path, const Function& function);

}  // namespace tenon::opt
