#include <dlfcn.h>
#include <fmt/core.h>
#include <omp.h>
#include <tenon/device.hpp>
#include <tenon/error.hpp>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <ostream>
#include <string_view>

#include "core/access.hpp"
#include "core/gpu.hpp"
#include "core/log.hpp"
#include "core/never_destroyed.hpp"
#include "core/threads.hpp"

namespace tenon {
namespace {

constexpr int max_threads = 1024;
std::atomic<int> chosen_threads = 0, fewer_threads = max_threads;
thread_local bool works_alone = false;

// Beside the program or library that Tenon is linked into, or else wherever the dynamic linker looks. Linking Tenon
// with CMake adds the plug-in's folder to those places.
std::string plugin_path() {
  constexpr const char* name = "libtenon_cuda.so";
  if (const char* chosen = std::getenv("TENON_CUDA_PLUGIN"); chosen != nullptr && *chosen != 0) return chosen;
  std::error_code ignored;
  Dl_info self{};
  const bool in_library =
      dladdr(&chosen_threads, &self) != 0 && std::string_view(self.dli_fname).find(".so") != std::string_view::npos;
  const std::filesystem::path beside =
      std::filesystem::canonical(in_library ? self.dli_fname : "/proc/self/exe", ignored).replace_filename(name);
  return beside.is_absolute() && std::filesystem::exists(beside, ignored) ? beside.string() : name;
}

Gpu* open_gpu(int index) {
  const std::string path = plugin_path();
#ifdef __GLIBC__
  // A sanitizer wraps dlopen, which then searches the wrapper's run path in place of the program's.
  void* plugin = dlmopen(LM_ID_BASE, path.c_str(), RTLD_NOW | RTLD_LOCAL);
#else
  void* plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
#endif
  if (plugin == nullptr) throw DeviceError(fmt::format("the CUDA plug-in could not be loaded: {}", dlerror()));
  const auto version = reinterpret_cast<decltype(&tenon_cuda_version)>(dlsym(plugin, "tenon_cuda_version"));
  const auto open = reinterpret_cast<decltype(&tenon_cuda_open)>(dlsym(plugin, "tenon_cuda_open"));
  if (version == nullptr || open == nullptr || version() != plugin_version)
    throw DeviceError(fmt::format("{} is not the CUDA plug-in of this version of Tenon", path));
  return open(index);
}

}  // namespace

Gpu& gpu_of(Device device) {
  static const NeverDestroyed<std::pair<std::mutex, std::map<int, Gpu*>>> opened;
  const std::scoped_lock lock(opened->first);
  Gpu*& gpu = opened->second[Access::gpu(device)];
  if (gpu == nullptr) gpu = open_gpu(Access::gpu(device));
  return *gpu;
}

Device Device::cpu() { return Device(-1); }

Device Device::cuda(int index) try {
  if (index < 0) throw DeviceError("a GPU's index cannot be negative");
  gpu_of(Device(index));
  return Device(index);
} catch (const DeviceError& error) {
  throw DeviceError(fmt::format("cuda:{} is not available: {}", index, error.what()));
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return out << (device == Device::cpu() ? "cpu" : fmt::format("cuda:{}", Access::gpu(device)));
}

Device Device::preferred() {
  const char* setting = std::getenv("TENON_DEVICE");
  const std::string_view choice = setting == nullptr ? "" : setting;
  if (choice.empty() || choice == "cpu") return cpu();
  if (choice == "auto") {
    static const Device best = [] {
      try {
        return cuda();
      } catch (const DeviceError& error) {
        log(LogLevel::info, fmt::format("using the CPU, since {}", error.what()));
        return cpu();
      }
    }();
    return best;
  }
  if (choice == "cuda") return cuda();
  if (choice.starts_with("cuda:")) {
    int index = 0;
    const auto [end, error] = std::from_chars(choice.begin() + 5, choice.end(), index);
    if (error == std::errc{} && end == choice.end() && index >= 0) return cuda(index);
  }
  throw DeviceError(fmt::format("TENON_DEVICE is \"{}\", but must be cpu, cuda, cuda:N or auto", choice));
}

void set_num_threads(int count) {
  if (count < 1 || count > max_threads)
    throw Error(fmt::format("set_num_threads: the count must be from 1 to {}, but is {}", max_threads, count));
  chosen_threads = count;
}

void keep_to_this_thread() {
  works_alone = true;
  omp_set_num_threads(1);  // For the program's own parallel regions.
}

int thread_count() {
  if (works_alone) return 1;
  static const int default_threads = omp_get_max_threads();
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : std::min(default_threads, fewer_threads.load());
}

void set_default_threads(int count) {
  if (std::getenv("OMP_NUM_THREADS") == nullptr) fewer_threads = count;
}

}  // namespace tenon
