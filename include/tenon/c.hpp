// Functions as plain C, for programs and devices without Tenon.
#pragma once

#include <tenon/function.hpp>

#include <filesystem>
#include <map>

#pragma GCC visibility push(default)
namespace tenon {

/// Options of `save_c`. Inputs with named extents need either `sizes` or `arguments`.
struct SaveCOptions {
  ByName _ = {};
  std::map<std::string, std::int64_t> sizes = {};  ///< A number for each named extent.
  Tensors arguments = {};                          ///< Samples, of which only the shapes and dtypes count.
  std::string name = {};                           ///< Of the entry point. The default is the file's stem.
};

/// Writes NAME.c and NAME.h: C99 with no heap, no threads and no globals that change. The entry point is
///
///     int NAME(const T* input..., T* output..., void* workspace);
///
/// A function with updates takes a `NAME_state*` before the workspace. Other shared variables become constants, with
/// their present values. A primitive of your own is a GraphError.
void save_c(const std::filesystem::path&, const Function&, const SaveCOptions& = {});

}  // namespace tenon
#pragma GCC visibility pop
