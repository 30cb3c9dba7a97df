// An engine's blocks and their conversion to numbers. engines.py explains the parameters.
#pragma once
#include "normal.cuh"
#include "window.cuh"

namespace ranlux {

// A stream's state is the window 24 steps before its next block. Where a FACTOR is given, multiplying by
// it stands for the P - 24 discarded steps.
template <int P, int BITS_, int KEPT_, int COPIES_, bool PADDED_, word... FACTOR>
struct Engine {
  static constexpr int BITS = BITS_, KEPT = KEPT_, COPIES = COPIES_, BLOCK = KEPT * COPIES;
  static constexpr bool PADDED = PADDED_;
  static constexpr double UNIT = 1. / (1LL << BITS);

  static __device__ __forceinline__ void discard(Window &window) {
    if constexpr (sizeof...(FACTOR) > 0) window.multiply({FACTOR...});
    else if constexpr (P > 24) window.step<P - 24>();
  }
};

// digit / 2^24. As a float's bits a digit is digit * 2^-149, and the assembly keeps that from being flushed.
__device__ __forceinline__ float fraction(word digit) {
#ifdef __CUDA_ARCH__
  float scaled;
  asm("mul.rn.f32 %0, %1, 0f7e000000;" : "=f"(scaled) : "f"(__uint_as_float(digit)));
  return scaled;
#else
  return digit * 0x1p-24f;
#endif
}

// For a digit below PAD_BELOW, James's program appends the bits of the digit 9 steps earlier. It never gives
// 0.
constexpr word PAD_BELOW = FROM_PYTHON(ranlux.problem.engines.PAD_BELOW);
__device__ __forceinline__ float padded(word digit, word earlier) {
  return fmaxf(fmaf(fraction(earlier), 0x1p-24f, fraction(digit)), 0x1p-48f);
}

// A float takes the top 24 bits, since rounding could give 1.
template <class E, class T>
__device__ __forceinline__ T uniform_of(wide output) {
  if constexpr (sizeof(T) == 4) return fraction(output >> (E::BITS - 24));
  else if constexpr (E::BITS == 24) return word(output) * E::UNIT;
  else return output * E::UNIT;
}

}  // namespace ranlux
