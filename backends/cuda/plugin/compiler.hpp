#pragma once

#include <string>

namespace tenon::cuda {

// A CUBIN for an architecture such as 90, from NVRTC or from the cache on disk. A failure is a DeviceError.
std::string compiled_for(int architecture, const std::string& source);

}  // namespace tenon::cuda
