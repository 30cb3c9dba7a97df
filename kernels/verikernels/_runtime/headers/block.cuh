// A reduction that all the threads of a block, a whole number of warps, call together. Each gets the result.
#pragma once
#include "common.cuh"

// T is up to four 64-bit words. `join` must be commutative and associative.
template <class T, class Join>
__device__ __forceinline__ T across_block(T own, Join join) {
  static_assert(sizeof(T) % 8 == 0 && sizeof(T) <= 32);
  __shared__ T of_warps[32];
  for (int apart = 16; apart; apart /= 2) {
    uint64 words[sizeof(T) / 8];
    memcpy(words, &own, sizeof(T));
    for (uint64 &word : words) word = __shfl_xor_sync(WHOLE_WARP, word, apart);
    T other;
    memcpy(&other, words, sizeof(T));
    own = join(own, other);
  }
  __syncthreads();  // of_warps is no longer read
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
  __syncthreads();  // every warp has written
  own = of_warps[0];
#pragma unroll 1
  for (int warp = 1; warp < blockDim.x / 32; warp++) own = join(own, of_warps[warp]);
  return own;
}
