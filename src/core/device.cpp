#include <fmt/core.h>
#include <omp.h>
#include <tenon/device.hpp>
#include <tenon/error.hpp>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "core/threads.hpp"

namespace tenon {
namespace {

constexpr int max_threads = 1024;
std::atomic<int> chosen_threads = 0;

}  // namespace

Device Device::cpu() { return Device(-1); }

Device Device::cuda(int index) {
  throw DeviceError(fmt::format("cuda:{} is not available: this build of Tenon has no CUDA back end", index));
}

Device Device::preferred() {
  const char* setting = std::getenv("TENON_DEVICE");
  const std::string_view choice = setting == nullptr ? "" : setting;
  if (choice.empty() || choice == "cpu" || choice == "auto") return cpu();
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

int thread_count() {
  static const int default_threads = omp_get_max_threads();
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : default_threads;
}

}  // namespace tenon
