// A copy of a pipe or of gzipped bytes, for a reader that must go over them more than once.
#pragma once

#include <cstdio>
#include <memory>

#include "formats/reader.hpp"

namespace tenon::io {

// It has no name, so it is gone once it is closed or the process ends.
struct TemporaryCopy {
  // Takes the rest of the stream. If no file can be made it takes nothing, and `refusal` says why.
  explicit TemporaryCopy(Reader& stream);

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{nullptr, std::fclose};
  std::size_t bytes = 0;
  std::string refusal;
};

}  // namespace tenon::io
