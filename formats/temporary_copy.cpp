#include "formats/temporary_copy.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <new>
#include <system_error>

#include "formats/errors.hpp"

namespace tenon::io {
namespace {

std::string temporary_folder() {
  const char* const named = std::getenv("TMPDIR");
  return named != nullptr && *named != '\0' ? named : "/tmp";
}

// With the cause that errno gives.
std::string cannot_copy_to(const std::string& folder) {
  const std::string cause = std::generic_category().message(errno);
  return fmt::format("cannot copy it to a temporary file in {} (TMPDIR chooses the folder): {}", folder, cause);
}

}  // namespace

TemporaryCopy::TemporaryCopy(Reader& stream) {
  const std::string folder = temporary_folder();
  std::string name = folder + "/tenon-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) {
    refusal = cannot_copy_to(folder);
    return;
  }
  unlink(name.c_str());
  file.reset(fdopen(descriptor, "w+b"));
  if (!file) {
    close(descriptor);
    throw std::bad_alloc();
  }
  for (std::string_view chunk = stream.peek_some(); !chunk.empty(); chunk = stream.peek_some()) {
    if (std::fwrite(chunk.data(), 1, chunk.size(), file.get()) < chunk.size()) fail("{}", cannot_copy_to(folder));
    bytes += chunk.size();
    stream.skip(chunk.size());
  }
  if (std::fflush(file.get()) != 0) fail("{}", cannot_copy_to(folder));
}

}  // namespace tenon::io
