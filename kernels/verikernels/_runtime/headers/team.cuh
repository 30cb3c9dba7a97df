// A team is the set of blocks that work on one problem: a single block, or several of a cooperative launch.
#pragma once
#include "common.cuh"

template <bool ONE_BLOCK>
struct Team {
  uint64 *arrivals;
  int blocks;
  uint64 seen[2];
  bool odd;

  // A barrier over the team, which also tells whether anyone's flag is set.
  __device__ __forceinline__ bool any(bool flag) {
    flag = __syncthreads_or(flag);
    if constexpr (ONE_BLOCK) return flag;
    // The low half of a word counts arrivals, and the high half counts flags. Two words alternate, so that
    // neither has to be reset.
    // The release publishes the whole block's writes, and the acquire shows it the other blocks'.
    bool found = false;
    if (threadIdx.x == 0) {
      const uint64 before = seen[0];
      uint64 now;
      asm volatile("red.release.gpu.global.add.u64 [%0], %1;" : : "l"(arrivals + odd), "l"(1 + (uint64(flag) << 32)) : "memory");
      do asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(now) : "l"(arrivals + odd) : "memory");
      while (unsigned(now - before) < blocks);
      found = (now - before) >> 32;
      seen[0] = seen[1], seen[1] = now, odd = !odd;
    }
    return __syncthreads_or(found);
  }

  // Reads a value that another block may have written, bypassing this block's cache.
  template <class T>
  __device__ __forceinline__ T read(const T *at) const {
    if constexpr (ONE_BLOCK) return *at;
    else return __ldcg(at);
  }
};
