// Wires the back ends to `compile`.
#include "backends/cpu/kernels.hpp"

namespace tenon {

const Backend& backend_for(Device) { return cpu::backend(); }

}  // namespace tenon
