// Wires the back ends to `compile`.
#include "backends/cpu/kernels.hpp"
#include "backends/cuda/context.hpp"

namespace tenon {

const Backend& backend_for(Device device, bool tf32) {
  return device == Device::cpu() ? cpu::backend() : cuda::backend(device, tf32, cpu::backend());
}

}  // namespace tenon
