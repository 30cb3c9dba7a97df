// Reductions over a block of whole warps, whose result every thread gets. Each one is also a barrier.
#pragma once
#include "../../_runtime/headers/common.cuh"

// The order of combining depends on the block size alone.
template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T x, Combine combine) {
  __shared__ T of_warps[32];
  for (int apart = 16; apart; apart /= 2) x = combine(x, __shfl_xor_sync(WHOLE_WARP, x, apart));
  __syncthreads();  // the last reduction has been read
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = x;
  __syncthreads();  // every warp has written
  x = of_warps[0];
  for (int warp = 1; warp < blockDim.x / 32; warp++) x = combine(x, of_warps[warp]);
  return x;
}

template <class T> __device__ __forceinline__ T block_least(T x) { return block_reduce(x, [](T a, T b) { return b < a ? b : a; }); }
template <class T> __device__ __forceinline__ T block_most(T x) { return block_reduce(x, [](T a, T b) { return b > a ? b : a; }); }
template <class T> __device__ __forceinline__ T block_sum(T x) { return block_reduce(x, [](T a, T b) { return a + b; }); }
