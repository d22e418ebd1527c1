#include "core/memory.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>
#include <tenon/device.hpp>
#include <tenon/error.hpp>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <new>
#include <sstream>

#include "core/gpu.hpp"

namespace tenon {
namespace {

constexpr std::int64_t huge_page = 2 << 20;
std::atomic<std::int64_t> chosen_limit = 0;

std::align_val_t alignment_for(std::int64_t bytes) {
  return static_cast<std::align_val_t>(bytes < huge_page ? buffer_alignment : huge_page);
}

// Huge pages spare a large buffer most of its page faults and TLB misses.
std::byte* take_host_memory(std::int64_t bytes) {
  const auto size = static_cast<std::size_t>(bytes);
  void* data = ::operator new(size, alignment_for(bytes), std::nothrow);
#ifdef MADV_HUGEPAGE
  if (data != nullptr && bytes >= huge_page) madvise(data, size, MADV_HUGEPAGE);  // Only advice: it may be refused.
#endif
  return static_cast<std::byte*>(data);
}

std::int64_t machine_memory() {
  std::int64_t bytes = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGE_SIZE);
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    std::int64_t cgroup_bytes = 0;
    if (std::ifstream(path) >> cgroup_bytes) bytes = std::min(bytes, cgroup_bytes);
  }
  return bytes;
}

}  // namespace

void set_memory_limit(std::int64_t bytes) {
  if (bytes < 0) throw Error(fmt::format("set_memory_limit: the limit cannot be negative, but is {}", bytes));
  chosen_limit = bytes;
}

std::int64_t memory_limit() {
  static const std::int64_t available = machine_memory();
  const std::int64_t chosen = chosen_limit;
  return chosen > 0 ? chosen : available;
}

Buffer::Buffer(std::int64_t bytes, Device device) : size_(bytes), device_(device) {
  if (bytes > memory_limit())
    throw LimitError(fmt::format("{} bytes are needed, but the memory limit is {}", bytes, memory_limit()));
  data_ = device == Device::cpu() ? take_host_memory(bytes) : take_gpu_memory(device, bytes);
  if (data_ != nullptr) return;
  std::ostringstream message;
  message << "out of memory: " << bytes << " bytes could not be allocated on " << device;
  throw LimitError(message.str());
}

Buffer::~Buffer() {
  device_ == Device::cpu() ? ::operator delete(data_, alignment_for(size_))
                           : give_back_gpu_memory(device_, data_, size_);
}

}  // namespace tenon
