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

// Picks a digit by comparisons, since indexing would move the window from registers to memory. Three words
// hold four digits.
__device__ __forceinline__ word digit_at(const Window &window, word k) {
  word a = window.w[0], b = window.w[1], c = window.w[2];
#pragma unroll
  for (int group = 1; group < 6; group++) {
    const word next_a = window.w[3 * group], next_b = window.w[3 * group + 1], next_c = window.w[3 * group + 2];
    const bool later = k >= 4 * group;
    a = later ? next_a : a, b = later ? next_b : b, c = later ? next_c : c;
  }
  k %= 4;
  return funnel(k < 2 ? a : k == 2 ? b : c, k < 2 ? b : c, 24 * k % 32) & 0xffffff;
}

// Output j of the block that the window holds, for a j that is known only at run time.
template <class E>
__device__ __forceinline__ wide output_at(const Window &window, word j) {
  if constexpr (E::BITS == 24) return digit_at(window, j);
  else return wide(digit_at(window, 2 * j + 1)) << 24 | digit_at(window, 2 * j);
}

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
