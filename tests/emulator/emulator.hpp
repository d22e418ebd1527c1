// A GPU on the CPU. It runs the back end's real kernel source, and refuses what CUDA's documentation forbids.
#pragma once

#include <fmt/core.h>
#include <tenon/error.hpp>

#include "backends/cuda/driver.hpp"

namespace tenon::emulator {

inline void require(bool holds, std::string_view rule) {
  if (!holds) throw DeviceError(fmt::format("the emulated GPU refuses this: {}", rule));
}

// ---- Memory. The addresses that the host sees cannot be touched, and each block ends at a guard page. ----

std::byte* allocate(std::int64_t bytes);
void release(std::byte* address);
bool is_device(const void* address);
// Where the emulator keeps these bytes, which must all lie in one live block.
std::byte* storage_of(const std::byte* address, std::int64_t bytes);

// ---- Kernels ----

// Each entry runs at once, on storage and not on the host's addresses.
std::vector<cuda::Entry> compile_for_host(const std::string& source, const std::vector<std::string>& names);

// ---- Stand-ins for cuBLAS, cuDNN and CUB. Each runs at once. ----

cuda::Task gemm(const cuda::Gemm& g);
cuda::Task convolution(const cuda::Convolution& c);
cuda::Task scan(DType dtype, Combine combine, std::int64_t rows, std::int64_t length);
cuda::Task reduce(DType dtype, Combine combine, std::int64_t count);
cuda::Task sort_pairs(std::int64_t count, int bits);

// What tests can see and set, through `tenon_emulator_panel`.
struct Panel {
  std::int64_t launches = 0, graph_launches = 0, compilations = 0, bytes_to_gpu = 0, bytes_to_cpu = 0, tf32_calls = 0;
  bool is_out_of_memory = false;
};

}  // namespace tenon::emulator

extern "C" tenon::emulator::Panel* tenon_emulator_panel();
