// Work that all the threads of a block, a whole number of warps, call together. Each gets the result.
#pragma once
#include "wide.cuh"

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

// Of term(j) for j under n.
template <class Term>
__device__ __forceinline__ auto block_sum(int n, Term term) {
  using T = decltype(term(0));
  T own{};
  for (int j = threadIdx.x; j < n; j += blockDim.x) own = own + term(j);
  return across_block(own, [](T a, T b) { return a + b; });
}

// It is 1 if all are 0.
template <class Term>
__device__ __forceinline__ int64 block_divisor(int n, Term term) {
  int64 own = 0;
  for (int j = threadIdx.x; j < n; j += blockDim.x) own = common_divisor(own, term(j));
  return max(across_block(own, [](int64 a, int64 b) { return common_divisor(a, b); }), 1LL);
}

struct Sums {
  int64 profit, weight, count;

  PORTABLE Sums operator+(Sums b) const { return {profit + b.profit, weight + b.weight, count + b.count}; }
};

// A bitonic sort whose every exchange goes the same way, so that n need be no power of two.
template <class T, class Before>
__device__ __forceinline__ void block_sort(T *entries, int n, Before before) {
  for (int run = 1; run < n; run *= 2) {
    for (int apart = run; apart; apart /= 2) {
      __syncthreads();  // the entries are as the last stage left them
      for (int pair = threadIdx.x;; pair += blockDim.x) {
        const int i = 2 * pair - (pair & (apart - 1)), j = apart == run ? i ^ (2 * run - 1) : i + apart;
        if (i >= n) break;
        if (j >= n) continue;
        const T a = entries[i], b = entries[j];
        if (before(b, a)) entries[i] = b, entries[j] = a;
      }
    }
  }
  __syncthreads();  // the entries are in order
}
