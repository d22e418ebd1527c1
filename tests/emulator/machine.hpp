// What CUDA gives a kernel, for the host's compiler. It includes nothing, so that kernels compile quickly.
#pragma once

struct EmulatedMachine {
  struct Index {
    unsigned x;
  } thread, block, grid;
  void (*wait_for_block)();
  unsigned (*exchange)(unsigned word, unsigned mask);
};

#ifdef EMULATED_KERNELS
// clang-format off
extern "C" {
EmulatedMachine* machine;

void* memcpy(void*, const void*, unsigned long);
double lgamma_r(double, int*);
#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(nearbyint) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p)
UNARY(log2) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(erf) UNARY(erfc) UNARY(tgamma) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(cbrt) UNARY(exp2) UNARY(log10)
UNARY(trunc) UNARY(round)
BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(copysign) BINARY(hypot) BINARY(remainder) BINARY(nextafter)
#undef UNARY
#undef BINARY
double fma(double, double, double);
float fmaf(float, float, float);
}

#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define gridDim (machine->grid)
#define __shared__ static  // Blocks run one after another.
#define __syncthreads() machine->wait_for_block()
#define __shfl_xor_sync(lanes, word, mask) machine->exchange(word, mask)
#define UNROLL
#define KERNEL(name, count, threads) \
  extern "C" const unsigned name##_takes[] = {count, threads}; \
  extern "C" void name(const Pointers<count>& pointers)

// A thread is never switched away from in here.
inline unsigned long long atomicCAS(unsigned long long* word, unsigned long long expected, unsigned long long value) {
  const unsigned long long old = *word;
  if (old == expected) *word = value;
  return old;
}
// clang-format on
#endif
