// The parts of a checkpoint, for a Trainer to add its own to.
#pragma once

#include "learning/nn/assign.hpp"

namespace tenon::train {

// Writes the variables, with the archive's own tensors and metadata. It is a NumericError, and the file stays as it
// was, if that would replace good weights with spoilt ones. Only the variables for which `may_be_weight` holds are
// looked at. Of those for which `is_left_out` holds, only a checksum is written.
void write_checkpoint(const std::filesystem::path& path, const Vars& state, Archive archive,
                      FunctionRef<bool(const Var&)> may_be_weight, FunctionRef<bool(const Var&)> is_left_out = {});

// A checkpoint that is about to be loaded into some variables.
class OpenCheckpoint {
 public:
  // Checks the format's version, and reads the extras.
  OpenCheckpoint(const std::filesystem::path& path, const Vars& state);

  // A FileError unless the variables fit, the extras have these types, and there are no other `faults`. Those are lines
  // as nn::misfits writes them.
  void require_fit(nn::NamedTypes of_extras, std::string faults) const;
  // Sets all the variables, or none. They must fit.
  void load() const;

  Archive extras;  // The metadata, and the tensors that are no variable's.

 private:
  std::filesystem::path path_;
  TensorSource source_;
  nn::NamedVariables saved_;
  nn::NamedVariables left_out_;
};

}  // namespace tenon::train
