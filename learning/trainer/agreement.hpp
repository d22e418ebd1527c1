// Keeping the ranks of a run in step.
#pragma once

#include <tenon/distributed.hpp>
#include <tenon/function.hpp>

#include "core/function_ref.hpp"

namespace tenon::train {

// Runs `work`. If that throws, the other ranks are told why, and so do not wait for this one.
void or_end_all(const distributed::Group& ranks, FunctionRef<void()> work);

// Runs `read` on rank 0 alone. If that throws, the others throw a FileError with its message, and all can go on.
void read_on_leader(const distributed::Group& ranks, FunctionRef<void()> read);

// Tells every rank whether any has said yes.
class Vote {
 public:
  explicit Vote(const distributed::Group& ranks);
  bool operator()(bool yes) const;

 private:
  std::optional<Function> counting_;
};

// An error unless this rank's settings are those of rank 0.
void require_same_settings(const distributed::Group& ranks, const std::map<std::string, std::string>& settings);

}  // namespace tenon::train
