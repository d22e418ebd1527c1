// Tensors that stay in their files, and so may be larger than memory.
#pragma once

#include <tenon/tensor.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon {

// The system reads each page when it is first used. The tensors are read-only, and they and their views keep the
// mapping alive. The file may be removed or replaced meanwhile, as `save` does, but not written or cut short in place.

/// Maps a .npy file. A FileError says why if its elements would have to be unzipped, converted or moved.
Tensor load_mapped(const std::filesystem::path&);
/// Maps a safetensors file, likewise.
NamedTensors load_named_mapped(const std::filesystem::path&);

}  // namespace tenon
#pragma GCC visibility pop
