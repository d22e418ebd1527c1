#include "formats/writer.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>

#include "formats/compression.hpp"
#include "formats/errors.hpp"

namespace tenon {
namespace io {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr mode_t permission_bits = 0777, new_file_mode = 0666;

void check(int result) {
  if (result < 0) fail_with_errno();
}

File stream_on(int descriptor) {
  check(descriptor);
  File file(fdopen(descriptor, "wb"), std::fclose);
  if (file) return file;
  close(descriptor);
  throw std::bad_alloc();
}

void fill(const File& file, FunctionRef<void(Sink)> write) {
  write([&](std::string_view bytes) {
    if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) < bytes.size()) fail_with_errno();
  });
  check(std::fflush(file.get()));
}

// Saving through a link replaces what it points at, even where that does not exist yet.
fs::path behind_links(fs::path path) {
  for (std::error_code not_a_link;;) {
    const fs::path target = read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
}

// A file with no name leaves nothing behind when the process is killed. Negative where there is no such thing.
int open_nameless([[maybe_unused]] const fs::path& directory, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  if (access("/proc/self/fd", F_OK) == 0) return open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
#endif
  return -1;
}

// Makes a rename outlast a power cut. The file is in place already, so a file system that cannot is no error.
void sync_directory(const fs::path& directory) {
  const int descriptor = open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

void replace(const fs::path& path, std::optional<mode_t> old_mode, FunctionRef<void(Sink)> write) {
  const fs::path directory = path.has_parent_path() ? path.parent_path() : ".";
  std::random_device random;
  const fs::path draft = directory / fmt::format(".tenon-{:08x}{:08x}.tmp", random(), random());
  const mode_t mode = old_mode.value_or(new_file_mode);
  const int nameless = open_nameless(directory, mode);
  const File file =
      stream_on(nameless >= 0 ? nameless : open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  try {
    // Undoes the umask. Some file systems keep no modes, which is no error.
    if (old_mode) fchmod(fileno(file.get()), mode);
    fill(file, write);
    check(fsync(fileno(file.get())));
    if (nameless >= 0) {
      const std::string handle = fmt::format("/proc/self/fd/{}", nameless);
      check(linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW));
    }
    check(std::rename(draft.c_str(), path.c_str()));
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
  sync_directory(directory);
}

void store(const fs::path& path, FunctionRef<void(Sink)> write) {
  struct stat old = {};
  if (stat(path.c_str(), &old) != 0) {
    if (errno != ENOENT) fail_with_errno();
    replace(behind_links(path), std::nullopt, write);
  } else if (S_ISREG(old.st_mode)) {
    check(access(path.c_str(), W_OK));  // A rename would pay no heed to a read-only file.
    replace(behind_links(path), old.st_mode & permission_bits, write);
  } else {
    // A pipe or a device is written to, never replaced.
    fill(stream_on(open(path.c_str(), O_WRONLY | O_CLOEXEC)), write);
  }
}

}  // namespace

void write_file(const fs::path& path, FunctionRef<void(Sink)> write) {
  about(path.string(), [&] {
    if (extension_of(path) != ".gz") return store(path, write);
    store(path, [&](Sink out) { gzip(out, write); });
  });
}

std::string bytes_of(std::uint64_t value, int count, std::endian order) {
  std::string bytes;
  for (int i = 0; i < count; ++i, value >>= 8U) bytes += static_cast<char>(value & 0xFFU);
  if (order == std::endian::big) std::ranges::reverse(bytes);
  return bytes;
}

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& c : extension)
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  return extension;
}

}  // namespace io

void write_text(const std::filesystem::path& path, std::string_view text) {
  io::write_file(path, [&](io::Sink out) { out(text); });
}

}  // namespace tenon
