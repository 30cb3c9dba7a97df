// What the solver's kernels share: the problem with its shorter side as rows, and its workspace.
#pragma once
#include "../warps.cuh"
#include "problem.cuh"

// n <= m. A cost limit caps the costs: matching every row then solves the problem with the limit, once
// the pairs at the cap are dropped.
template <class Cost>
struct Oriented : Problem<Cost> {
  using W = Work<Cost>;
  int n, m;
  bool flipped;

  __device__ __forceinline__ Oriented(const Batch<Cost> &batch, int64 at) : Problem<Cost>(batch, at) {
    flipped = this->rows > this->cols;
    n = min(this->rows, this->cols), m = max(this->rows, this->cols);
    if (flipped) {
      const int64 stride = this->row_stride;
      this->row_stride = this->col_stride, this->col_stride = stride;
    }
  }

  __device__ __forceinline__ W capped(W c) const { return this->limited && c > this->limit ? this->limit : c; }
  __device__ __forceinline__ W cost(int i, int j) const { return capped(this->signed_cost(i, j)); }
};

constexpr int MOST_CANDIDATES = 12, MOST_PASSES = 4;

// What a forest's blocks tell each other. Each pass has its own, so none needs resetting.
struct Signals {
  uint64 arrivals[2];  // the barrier
  uint64 reach[2];     // the longest path, in this phase and the next
};

// The same for an auction. The counters only ever grow.
struct Ledger {
  uint64 arrivals[2];
  uint64 exponents, samples;  // for the first epsilon
  uint64 outbid, moved;
};

// Zero before the first launch.
struct Progress {
  Signals signals[MOST_PASSES];
  Ledger ledger;
  int free_rows[MOST_PASSES + 1];  // as each screening found them
  int passes;                      // how many times the forest has run
  int illegal, vast, n_steps, n_paths;

  // Candidates that leave many rows unsettled do not suit the problem.
  __device__ __forceinline__ bool suited(int pass) const { return free_rows[pass] <= max(free_rows[0] / 4, 4); }
};
static_assert(sizeof(Progress) == 216, "as in cuda.py");

// One problem's part of the workspace: 56 m + 160 n bytes, as in cuda.py.
template <class W>
struct Workspace {
  W *start_v, *v, *candidate_cost;
  W *floor;  // no column outside a row's list was cheaper than this, and columns only get dearer
  int *start_col, *col, *candidate, *owner;
  char *arena;  // 32 m bytes, for one kernel at a time

  template <class Cost>
  __device__ __forceinline__ Workspace(char *all, const Batch<Cost> &batch, int64 at) {
    const int64 n = batch.shorter, m = batch.longer;
    arena = all + at * (56 * m + (16 + 12 * MOST_CANDIDATES) * n);
    start_v = reinterpret_cast<W *>(arena + 32 * m), v = start_v + m, floor = v + m, candidate_cost = floor + n;
    start_col = reinterpret_cast<int *>(candidate_cost + MOST_CANDIDATES * n), col = start_col + n;
    candidate = col + n, owner = candidate + MOST_CANDIDATES * n;
  }
};

// The largest dual that a search may start from.
template <class W> constexpr double LARGEST_START = IS_WHOLE<W> ? 0x1p42 : 1e200;

// Unsigned integers in the same order as the values. -0 comes before 0; adding 0 removes it.
__device__ __forceinline__ uint64 ordered(int64 x) { return uint64(x) ^ 1ULL << 63; }
__device__ __forceinline__ uint64 ordered(double x) {
  const int64 bits = __double_as_longlong(x);
  return bits ^ (bits >> 63 | 1ULL << 63);
}
template <class W>
__device__ __forceinline__ W from_ordered(uint64 key) {
  if constexpr (IS_WHOLE<W>) return key ^ 1ULL << 63;
  else return __longlong_as_double(key ^ (~int64(key) >> 63 | 1ULL << 63));
}

template <class W>
__device__ __forceinline__ W warp_least(W x) { return from_ordered<W>(warp_min(ordered(x))); }
