// The parts of a checkpoint, for a Trainer to add its own to.
#pragma once

#include "io/safetensors.hpp"
#include "nn/assign.hpp"

namespace tenon::train {

// Each variable once. Names that are alike become "name", "name#2" and so on.
nn::NamedVariables checkpoint_names(const Vars& state);

// These add and check the format's version.
void write_checkpoint(const std::filesystem::path& path, Archive archive);
Archive read_checkpoint(const std::filesystem::path& path);

// A FileError if there are any faults, which are lines as nn::misfits writes them.
void require_fit(const std::filesystem::path& path, const std::string& faults);

}  // namespace tenon::train
