// Models to and from ONNX files. A program that calls these links the CMake target `tenon::onnx`.
#pragma once

#include <tenon/graph.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Options of `load_onnx`.
struct OnnxOptions {
  ByName _ = {};
  /// Numbers for some of the model's symbolic dimensions.
  std::map<std::string, std::int64_t> sizes = {};
  /// Values for some of its inputs, which are then inputs no longer. One that decides a shape must be given here.
  NamedTensors fixed_inputs = {};
  /// The bound on a `Loop` whose number of steps depends on data. A call that needs more throws a LimitError.
  std::int64_t max_loop_steps = 1'000'000;
};
/// Float initialisers become shared variables of the same names, and symbolic dimensions become named extents.
/// A FileError says what is wrong with the file, or lists every node that Tenon cannot take.
Graph load_onnx(const std::filesystem::path&, const OnnxOptions& = {});

/// Writes a function without updates, with the present values of its shared variables. Saving is atomic.
void save_onnx(const std::filesystem::path&, const Function&);

}  // namespace tenon
#pragma GCC visibility pop
