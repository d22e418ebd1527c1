#include "core/float_mode.hpp"

#include <array>
#include <utility>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace tenon {
namespace {

#ifdef __SSE2__

// The x87 unit has traps and flags of its own, which `long double` and parts of the C library use.
constexpr std::uint32_t sse_masks = 0x1F80;
constexpr std::uint16_t x87_masks = 0x3F, x87_flag_bits = 0xFF;

FloatMode current_mode() {
  std::uint16_t control = 0, status = 0;
  asm volatile("fnstcw %0\n\tfnstsw %1" : "=m"(control), "=a"(status));
  return {_mm_getcsr(), control, static_cast<std::uint16_t>(status & x87_flag_bits)};
}

// Writing costs far more than reading, and most callers are in the wanted mode already.
void change_mode(const FloatMode& from, const FloatMode& to) {
  if (to.sse != from.sse) _mm_setcsr(to.sse);
  if (to.x87_control == from.x87_control && to.x87_flags == from.x87_flags) return;
  std::array<std::uint32_t, 7> environment{};  // The control word, the status word, and five others.
  asm volatile("fnstenv %0" : "=m"(environment));
  environment[0] = to.x87_control;
  environment[1] = (environment[1] & ~std::uint32_t{x87_flag_bits}) | to.x87_flags;
  asm volatile("fldenv %0" : : "m"(environment));
}

void set_mode(const FloatMode& mode) { change_mode(current_mode(), mode); }

// Returns the mode as it was.
FloatMode turn_traps_off() {
  const FloatMode mode = current_mode();
  change_mode(mode, {mode.sse | sse_masks, static_cast<std::uint16_t>(mode.x87_control | x87_masks), mode.x87_flags});
  return mode;
}

#else

FloatMode current_mode() {
  FloatMode mode;
  std::fegetenv(&mode);
  return mode;
}

void set_mode(const FloatMode& mode) { std::fesetenv(&mode); }

FloatMode turn_traps_off() {
  FloatMode mode;
  std::feholdexcept(&mode);
  return mode;
}

#endif

// Held by the outermost TrapsOff. Null while the thread is in its caller's mode.
thread_local FloatMode* callers_mode = nullptr;

}  // namespace

TrapsOff::TrapsOff() {
  if (callers_mode != nullptr) return;
  callers_ = turn_traps_off();
  callers_mode = &callers_;
}

TrapsOff::~TrapsOff() {
  if (callers_mode != &callers_) return;
  set_mode(callers_);
  callers_mode = nullptr;
}

CallersFloatMode::CallersFloatMode() : callers_(std::exchange(callers_mode, nullptr)) {
  if (callers_ == nullptr) return;
  ours_ = current_mode();
  set_mode(*callers_);
}

CallersFloatMode::~CallersFloatMode() {
  if (callers_ == nullptr) return;
  *callers_ = current_mode();  // What the caller's own code has changed or raised is theirs to keep.
  set_mode(ours_);
  callers_mode = callers_;
}

}  // namespace tenon
