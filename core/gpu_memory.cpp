#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "core/gpu.hpp"
#include "core/never_destroyed.hpp"

namespace tenon {
namespace {

constexpr std::int64_t largest_kept = std::int64_t{1} << 24;

struct Block {
  Device device = Device::cpu();
  std::byte* data = nullptr;
  std::int64_t bytes = 0;
};

struct Pool {
  std::mutex mutex;
  std::array<Block, 64> latest_first;
};

Pool& pool() {
  static const NeverDestroyed<Pool> instance;
  return instance;
}

void release(Block& block) {
  if (block.data != nullptr) gpu_of(block.device).release(block.data);
  block = {};
}

}  // namespace

std::byte* take_gpu_memory(Device device, std::int64_t bytes) {
  const std::scoped_lock lock(pool().mutex);
  for (Block& block : pool().latest_first)
    if (block.device == device && block.bytes == bytes) return std::exchange(block, {}).data;
  if (std::byte* data = gpu_of(device).allocate(std::max<std::int64_t>(bytes, 1))) return data;
  std::ranges::for_each(pool().latest_first, release);
  return gpu_of(device).allocate(std::max<std::int64_t>(bytes, 1));
}

void give_back_gpu_memory(Device device, std::byte* data, std::int64_t bytes) noexcept {
  Block block{device, data, bytes};
  const std::scoped_lock lock(pool().mutex);
  // It pushes the others along, as far as the first gap or off the end.
  for (Block& kept : pool().latest_first)
    if (bytes <= largest_kept && block.data != nullptr) std::swap(kept, block);
  release(block);
}

}  // namespace tenon
