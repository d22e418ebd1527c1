#include "backends/cuda/plugin/compiler.hpp"

#include <fmt/core.h>
#include <nvrtc.h>
#include <tenon/error.hpp>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>

namespace tenon::cuda {
namespace {

namespace fs = std::filesystem;

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw DeviceError(fmt::format("NVRTC failed: {}", nvrtcGetErrorString(result)));
}

std::string output_of(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                      nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::string compile(const std::string& target, const std::string& source) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "tenon.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> destroy_on_exit(&program, nvrtcDestroyProgram);
  // Denormals are flushed, as on the CPU. A fused multiply-add would make a * b - a * b other than zero.
  const std::array options{target.c_str(), "-std=c++20", "-default-device", "-ftz=true", "-fmad=false", "-w"};
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS)
    throw DeviceError("NVRTC could not compile a plan's kernels:\n" +
                      output_of(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  return output_of(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

// Empty if there is to be none.
fs::path cache_folder() {
  if (const char* chosen = std::getenv("TENON_CUDA_CACHE")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches != nullptr && *caches != 0)
    return fs::path(caches) / "tenon/cuda";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != 0 ? fs::path(home) / ".cache/tenon/cuda" : fs::path();
}

std::string digest(std::string_view bytes) { return fmt::format("{:016x}", std::hash<std::string_view>()(bytes)); }

// A cache that cannot be written only costs time.
void store(const fs::path& path, const std::string& contents) {
  std::error_code ignored;
  create_directories(path.parent_path(), ignored);
  const fs::path draft = fmt::format("{}.{:08x}", path.string(), std::random_device()());
  if (std::ofstream(draft, std::ios::binary) << contents << std::flush) rename(draft, path, ignored);
  remove(draft, ignored);
}

}  // namespace

// A file of the cache holds all that went in, then a digest of the CUBIN, then the CUBIN.
std::string compiled_for(int architecture, const std::string& source) {
  const std::string target = fmt::format("-arch=sm_{}", architecture);
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile(target, source);
  int major = 0, minor = 0;
  check(nvrtcVersion(&major, &minor));
  const std::string key = fmt::format("NVRTC {}.{} {}\n{}", major, minor, target, source), name = digest(key);
  std::ifstream file(folder / name, std::ios::binary);
  const std::string kept(std::istreambuf_iterator<char>(file), {});
  if (kept.starts_with(key) && kept.size() > key.size() + name.size()) {
    std::string image = kept.substr(key.size() + name.size());
    if (kept.compare(key.size(), name.size(), digest(image)) == 0) return image;
  }
  std::string image = compile(target, source);
  store(folder / name, key + digest(image) + image);
  return image;
}

}  // namespace tenon::cuda
