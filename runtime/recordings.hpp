#pragma once

#include <array>

#include "runtime/plan/program.hpp"

namespace tenon {

// Runs the recordable end of one program as a single launch. A recording holds addresses, so one is made for each set
// of them that comes a second time.
class Recordings {
 public:
  // Only inside `Backend::execute`, in which calls on a GPU take turns. `addresses` are all of the call's on the GPU.
  void run(const Program& program, const Launch& memory, const std::vector<std::byte*>& addresses,
           const Backend& backend);

 private:
  struct Recording {
    std::vector<std::byte*> addresses;
    std::function<void()> replay;
  };
  std::array<Recording, 8> latest_first_;
};

}  // namespace tenon
