// Safetensors files with their metadata, which checkpoints and saved functions are built on.
#pragma once

#include <tenon/tensor.hpp>

#include <filesystem>

namespace tenon {

struct Archive {
  NamedTensors tensors = {};
  std::map<std::string, std::string> metadata = {};
};

// Under any extension.
Archive read_safetensors(const std::filesystem::path& path);
// Atomic, and under any extension but another format's. Names and metadata must be UTF-8.
void write_safetensors(const std::filesystem::path& path, const Archive& archive);

}  // namespace tenon
