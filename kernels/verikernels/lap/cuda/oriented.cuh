// What the solver's kernels share: the problem with its shorter side as rows, and its workspace.
#pragma once
#include "../../_runtime/headers/warps.cuh"
#include "../problem/batch.cuh"

// n <= m. A cost limit caps the costs: matching every row then solves the problem with the limit, once
// the pairs at the cap are dropped.
template <class Cost>
struct Oriented : Problem<Cost> {
  using W = Work<Cost>;
  int n, m;
  bool flipped;
  const bool *offsets;

  __device__ __forceinline__ Oriented(const Batch<Cost> &batch, int64 at) : Problem<Cost>(batch, at), offsets(batch.offsets) {
    flipped = this->rows > this->cols;
    n = min(this->rows, this->cols), m = max(this->rows, this->cols);
    if (flipped) {
      const int64 stride = this->row_stride;
      this->row_stride = this->col_stride, this->col_stride = stride;
    }
  }

  __device__ __forceinline__ W capped(W c) const { return this->limited && c > this->limit ? this->limit : c; }
  __device__ __forceinline__ W cost(int i, int j) const { return capped(this->signed_cost(i, j)); }
  // Whether a forest may leave columns over. Their duals must then be 0, and no other's may be higher.
  __device__ __forceinline__ bool has_spares() const { return n < m || this->limited; }
  // Whether the limit leaves no headroom, or the costs share an offset under which a slack would hide them.
  __device__ __forceinline__ bool needs_plain_search() const {
    return this->limited && (is_vast(this->limit) || (offsets && offsets[this->id]));
  }
};

// Outputs in the caller's orientation, padded to the batch's rows and cols.
template <class W>
struct Answers {
  int *assignment;
  W *row_duals, *col_duals, *objective;
  int64 *counts;  // steps and paths
  signed char *status, *verdict;
  double *duality_gap;
};

// In place of a row's column. Before dense.cu, a row may pay the cost limit and take no column: matching
// it to one at the cap would tie it with a great many, which no list of candidates holds.
constexpr int NONE = -1, DROPPED = -2;

constexpr int MOST_PASSES = 6;

// What an auction's blocks tell each other. The counters only ever grow.
struct Ledger {
  uint64 arrivals[2];
  uint64 exponents, samples;  // for the first epsilon
  uint64 outbid, moved;
};

// One problem's progress through the launches. The launcher or start.cu first makes it all zeros.
struct Progress {
  uint64 arrivals[MOST_PASSES][2];  // a forest's barrier. Each pass has its own, so none needs resetting
  Ledger ledger;
  int free_rows[MOST_PASSES + 1];  // as each screening found them
  int passes;                      // how many times the forest has run
  int rounds, spent;               // of those forests; whether they ran out
  int auctions;                    // 0 or 1
  int started;                     // whether start.cu has prepared it for dense.cu
  int warm, illegal, vast, n_steps, n_paths;

  // Whether only dense.cu may touch the problem.
  __device__ __forceinline__ bool barred() const { return illegal || vast || started; }
  // Candidates that leave many of the n rows unsettled do not suit the problem.
  __device__ __forceinline__ bool suited(int n) const { return free_rows[passes] <= n / 4; }
  // Whether to go on from the forests' matching, and not from the start.
  __device__ __forceinline__ bool helped(int n) const { return suited(n) && free_rows[passes] <= max(free_rows[0], 4); }
  __device__ __forceinline__ int rows_left(int n) const { return free_rows[helped(n) ? passes : 0]; }

  __device__ __forceinline__ void start_again(int auction_rounds) {
    for (auto &pair : arrivals) pair[0] = pair[1] = 0;
    for (int &count : free_rows) count = 0;
    n_steps += rounds + auction_rounds, passes = rounds = spent = 0, auctions = 1;
  }
};
static_assert(sizeof(Progress) == 216, "as in solve.py");

// A launch's memory, passed by value. The pointers are null if dense.cu starts by itself.
struct Scratch {
  char *workspace;
  Progress *progress;
  int64 candidates;  // the most of a row
  int64 auctions;    // screens and forests pass over a problem that has had another number of them
};

// One problem's part of the workspace: 80 m + (16 + 12 candidates) n bytes, as in solve.py.
template <class W>
struct Workspace {
  W *start_v, *v, *candidate_cost;
  W *floor;  // no column outside a row's list is cheaper than this
  int *start_col, *col, *candidate, *owner;
  char *arena;  // 56 m bytes, for one kernel at a time

  template <class Cost>
  __device__ __forceinline__ Workspace(Scratch scratch, const Batch<Cost> &batch, int64 at) {
    const int64 n = batch.shorter, m = batch.longer, listed = scratch.candidates * n;
    arena = scratch.workspace + at * (80 * m + 16 * n + 12 * listed);
    start_v = reinterpret_cast<W *>(arena + 56 * m), v = start_v + m, floor = v + m, candidate_cost = floor + n;
    start_col = reinterpret_cast<int *>(candidate_cost + listed), col = start_col + n;
    candidate = col + n, owner = candidate + listed;
  }
};

// The largest dual that a search may start from.
template <class W> constexpr double LARGEST_START = IS_WHOLE<W> ? FROM_PYTHON(lap.problem.limits.LARGEST_INTEGER_START) : ROOMY_FLOAT;

__device__ __forceinline__ unsigned scramble(unsigned i, unsigned j) {
  const unsigned mixed = i * 0x9e3779b1u + j * 0x85ebca6bu;
  return (mixed ^ mixed >> 15) * 0xc2b2ae35u;
}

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
