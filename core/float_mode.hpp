// Tenon computes with floating-point traps off. NaNs and infinities are ordinary values to it, and its kernels also
// make them where no result shows it: in the idle lanes of a vector, or on the side of a `where` that is not chosen.
#pragma once

#include <cfenv>
#include <cstdint>

namespace tenon {

// A thread's traps, rounding and sticky flags.
#ifdef __SSE2__
// The part of a std::fenv_t that matters here. The whole would take longer to save than a small function takes to run.
struct FloatMode {
  std::uint32_t sse;
  std::uint16_t x87_control, x87_flags;
};
#else
using FloatMode = std::fenv_t;
#endif

// While one lives, nothing traps on this thread. The outermost then gives the caller back its mode and its flags.
// Every way into the library that leads to arithmetic on floats holds one, most of them as part of a Site.
class TrapsOff {
 public:
  TrapsOff();
  TrapsOff(const TrapsOff&) = delete;
  TrapsOff& operator=(const TrapsOff&) = delete;
  ~TrapsOff();

 private:
  FloatMode callers_{};
};

// While one lives, this thread is back in the mode that the outermost TrapsOff found.
class CallersFloatMode {
 public:
  CallersFloatMode();
  CallersFloatMode(const CallersFloatMode&) = delete;
  CallersFloatMode& operator=(const CallersFloatMode&) = delete;
  ~CallersFloatMode();

 private:
  FloatMode* callers_;
  FloatMode ours_{};
};

}  // namespace tenon
