// The parts of a checkpoint, for a Trainer to add its own to.
#pragma once

#include "core/function_ref.hpp"
#include "formats/tensors/safetensors.hpp"
#include "learning/nn/assign.hpp"

namespace tenon::train {

// Writes the variables, with the archive's own tensors and metadata. It is a NumericError, and the file stays as it
// was, if that would replace good weights with spoilt ones. Only the variables for which `may_be_weight` holds are
// looked at.
void write_checkpoint(const std::filesystem::path& path, const Vars& state, Archive archive,
                      FunctionRef<bool(const Var&)> may_be_weight);
// Checks the format's version.
Archive read_checkpoint(const std::filesystem::path& path);

// Each variable once, under the name that it has in a checkpoint of this one's version.
nn::NamedVariables names_in(const Archive& checkpoint, const Vars& state);

// A FileError if there are any faults, which are lines as nn::misfits writes them.
void require_fit(const std::filesystem::path& path, const std::string& faults);

}  // namespace tenon::train
