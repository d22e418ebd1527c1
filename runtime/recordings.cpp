#include "runtime/recordings.hpp"

#include <algorithm>

namespace tenon {

void Recordings::run(const Program& program, const Launch& memory, const std::vector<std::byte*>& addresses,
                     const Backend& backend) {
  const std::span steps(program.steps);
  if (program.recordable_steps == 0 || Program::Watcher::is_watching()) return program.run(steps, memory);
  program.run(steps.first(steps.size() - program.recordable_steps), memory);

  // If the addresses are new, this is the oldest.
  auto* found = std::ranges::find(latest_first_.begin(), latest_first_.end() - 1, addresses, &Recording::addresses);
  std::ranges::rotate(latest_first_.begin(), found, found + 1);
  Recording& recording = latest_first_.front();
  const auto rest = [&] { program.run(steps.last(program.recordable_steps), memory); };
  if (recording.addresses != addresses) {
    recording.replay = nullptr;
    recording.addresses = addresses;
    return rest();
  }
  if (!recording.replay) recording.replay = backend.record(rest);
  recording.replay();
}

}  // namespace tenon
