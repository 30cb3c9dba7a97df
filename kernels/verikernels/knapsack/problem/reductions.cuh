// Reductions and a sort that all threads of a block call together. The block must consist of whole warps, and
// every thread gets the result.
#pragma once
#include "../../_runtime/headers/block.cuh"
#include "../../_runtime/headers/int128.cuh"

// Sums term(j) over all j below n.
template <class Term>
__device__ __forceinline__ auto block_sum(int n, Term term) {
  using T = decltype(term(0));
  T own{};
  for (int j = threadIdx.x; j < n; j += blockDim.x) own = own + term(j);
  return across_block(own, [](T a, T b) { return a + b; });
}

// The greatest common divisor of the terms, or 1 if they are all 0.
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

// A bitonic sort whose every exchange goes the same way, so that n need be no power of two. The entries are
// already in order within each `first_run` of them, which is a power of two.
template <class T, class Before>
__device__ __forceinline__ void block_sort(T *entries, int n, Before before, int first_run = 1) {
  for (int run = first_run; run < n; run *= 2) {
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
