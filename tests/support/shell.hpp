// Runs other programs.
#pragma once

#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <string>

namespace tenon::testing {

struct Outcome {
  int status;
  std::string output;
};

inline Outcome shell(const std::string& command) {
  std::FILE* pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor): the tests' own commands.
  if (pipe == nullptr) return {-1, {}};
  std::string output;
  std::array<char, 4096> buffer{};
  while (const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), pipe))
    output.append(buffer.data(), count);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

inline bool has_program(const std::string& name) { return shell("command -v " + name).status == 0; }

}  // namespace tenon::testing
