// Tensors to and from files. The format follows the extension, and any file may be gzipped.
#pragma once

#include <tenon/tensor.hpp>

#include <filesystem>

namespace tenon {

/// Reads .npy or IDX into a row-major tensor. Types that Tenon lacks widen: f16 to f32, i8 and i16 to i32.
Tensor load(const std::filesystem::path&);
/// Reads .safetensors or .npz.
NamedTensors load_named(const std::filesystem::path&);

/// Writes .npy or .idx. Saving is atomic: an error, a kill or a full disk leaves the old file whole.
void save(const std::filesystem::path&, const Tensor&);
/// Writes .safetensors or .npz, as atomically.
void save(const std::filesystem::path&, const NamedTensors&);

}  // namespace tenon
