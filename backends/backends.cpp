// Wires the back ends to `compile`.
#include "backends/cpu/executable.hpp"
#include "backends/cuda/context.hpp"

namespace tenon {

const Backend& backend_for(Device device, bool tf32, bool machine_code) {
  const bool generates = machine_code && cpu::can_run_machine_code();
  const Backend& host = cpu::backend(generates ? cpu::Execution::machine_code : cpu::Execution::interpreted);
  return device == Device::cpu() ? host : cuda::backend(device, tf32, host);
}

}  // namespace tenon
