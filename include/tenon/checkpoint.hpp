// Checkpoints: safetensors files of shared variables.
#pragma once

#include <tenon/var.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon::train {

/// Saves shared variables, such as a Function's `state()`, atomically. They go by name, and by the order in which
/// they were made where names are alike or missing. If a weight has become NaN or infinite, a file that is already
/// there stays as it is, and this throws a NumericError.
void save_checkpoint(const std::filesystem::path&, const Vars& state);
/// The same, but of each frozen variable it saves only a checksum. So the checkpoint loads only into variables whose
/// frozen values are already what they were.
void save_checkpoint_without_frozen(const std::filesystem::path&, const Vars& state);
/// Sets them all. Otherwise sets none, and throws a FileError that lists the missing, extra and misshapen names.
void load_checkpoint(const std::filesystem::path&, const Vars& state);

}  // namespace tenon::train
#pragma GCC visibility pop
