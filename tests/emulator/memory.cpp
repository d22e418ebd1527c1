#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

#include "core/dtypes.hpp"
#include "emulator.hpp"

namespace tenon::emulator {
namespace {

// No address is used twice, so a use after release is always caught.
constexpr std::int64_t span = std::int64_t{1} << 37, page = 1 << 16, alignment = 16;

struct Memory {
  // The host is given addresses in the first half, and the bytes are in the second.
  std::byte* base =
      static_cast<std::byte*>(mmap(nullptr, 2 * span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::int64_t used = page;
  std::map<const std::byte*, std::int64_t> blocks;
  std::mutex mutex;
};

Memory& memory() {
  static Memory& instance = *new Memory;
  require(instance.base != MAP_FAILED, "it has no address space");
  return instance;
}

}  // namespace

std::byte* allocate(std::int64_t bytes) {
  Memory& all = memory();
  const std::scoped_lock lock(all.mutex);
  const std::int64_t pages = round_up(bytes, page);
  std::byte* start = all.base + all.used;
  if (pages + page > span - all.used ||
      mprotect(start + span, static_cast<std::size_t>(pages), PROT_READ | PROT_WRITE) != 0)
    return nullptr;
  all.used += pages + page;
  std::byte* address = start + pages - round_up(bytes, alignment);
  std::memset(address + span, 0xFF, static_cast<std::size_t>(bytes));  // NaN, to whoever reads before writing.
  all.blocks[address] = bytes;
  return address;
}

void release(std::byte* address) {
  Memory& all = memory();
  const std::scoped_lock lock(all.mutex);
  const std::int64_t bytes = all.blocks.at(address), pages = round_up(bytes, page);
  all.blocks.erase(address);
  std::byte* start = address + round_up(bytes, alignment) - pages + span;
  require(mmap(start, static_cast<std::size_t>(pages), PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == start,
          "it cannot release memory");
}

bool is_device(const void* address) {
  return std::greater_equal<const void*>()(address, memory().base) &&
         std::less<const void*>()(address, memory().base + span);
}

std::byte* storage_of(const std::byte* address, std::int64_t bytes) {
  require(is_device(address), "a pointer is to the host's memory");
  Memory& all = memory();
  const std::scoped_lock lock(all.mutex);
  const auto after = all.blocks.upper_bound(address);
  require(bytes == 0 ||
              (after != all.blocks.begin() && address + bytes <= std::prev(after)->first + std::prev(after)->second),
          "some of the bytes are outside any allocation");
  return const_cast<std::byte*>(address) + span;
}

}  // namespace tenon::emulator
