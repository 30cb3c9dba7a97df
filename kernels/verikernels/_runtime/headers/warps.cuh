// Reductions over a whole warp, whose result every lane gets.
#pragma once
#include "common.cuh"

__device__ __forceinline__ unsigned warp_min(unsigned x) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  return __reduce_min_sync(WHOLE_WARP, x);
#else
  for (int apart = 16; apart; apart /= 2) x = min(x, __shfl_xor_sync(WHOLE_WARP, x, apart));
  return x;
#endif
}

__device__ __forceinline__ uint64 warp_min(uint64 x) {
  const unsigned high = warp_min(unsigned(x >> 32));
  return uint64(high) << 32 | warp_min(unsigned(x >> 32) == high ? unsigned(x) : ~0u);
}
