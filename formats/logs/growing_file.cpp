#include "formats/logs/growing_file.hpp"

#include <cerrno>
#include <fstream>

#include "formats/errors.hpp"

namespace tenon::io {

void GrowingFile::flush() {
  if (pending_.empty()) return;
  about(path_.string(), [&] {
    std::ofstream file(path_, std::ios::binary | std::ios::app | std::ios::ate);
    if (!file) fail_with_errno();
    const auto old_size = static_cast<std::uintmax_t>(file.tellp());
    file << pending_;
    file.close();
    if (file) return;
    const int cause = errno;
    std::error_code ignored;
    resize_file(path_, old_size, ignored);
    errno = cause;
    fail_with_errno();
  });
  pending_.clear();
}

}  // namespace tenon::io
