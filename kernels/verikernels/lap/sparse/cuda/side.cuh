// A side of a sparse problem, as in sides.py, and the work lists of the kernels that run in rounds.
#pragma once
#include "../../../_runtime/headers/team.cuh"

constexpr int FREE = FROM_PYTHON(lap.sparse.sides.FREE);

template <class W>
struct Side {
  int64 count;
  const int64 *start;
  const int *partner;
  const W *cost, *leave;
  W *dual;
  int *mate;
};

template <class W>
constexpr bool IS_WHOLE = W(0.5) == 0;

template <class W>
PORTABLE W endless() {
  if constexpr (IS_WHOLE<W>) return FROM_PYTHON(lap.sparse.sides.ENDLESS_INTEGER);
  else return INF;
}

// The violation of u + v <= c that rounding may have caused.
template <class W>
PORTABLE W slack(W c, W u, W v) {
  if constexpr (IS_WHOLE<W>) return 0;
  else return FROM_PYTHON(lap.sparse.sides.SLACK) * (fabs(c) + fabs(u) + fabs(v));
}

// A power of two of neighbouring lanes share a node's pairs. Whole warps must call `least`.
struct Lanes {
  int width;

  __device__ __forceinline__ int own() const { return threadIdx.x & (width - 1); }
  // The node, where the grid has lanes for each.
  __device__ __forceinline__ int64 node() const { return (int64(blockIdx.x) * blockDim.x + threadIdx.x) / width; }
  // In a loop over a work list. Neighbouring warps' items go to different blocks, so a short list is spread.
  __device__ __forceinline__ int warps_first_item() const { return (threadIdx.x / 32 * gridDim.x + blockIdx.x) * (32 / width); }
  __device__ __forceinline__ int item_in_warp() const { return threadIdx.x % 32 / width; }
  __device__ __forceinline__ int items_at_once() const { return gridDim.x * blockDim.x / width; }

  template <class T>
  __device__ __forceinline__ T least(T x) const {
    for (int apart = 1; apart < width; apart *= 2) x = min(x, __shfl_xor_sync(WHOLE_WARP, x, apart));
    return x;
  }
};

// A lane loads this many pairs before it uses any.
constexpr int AT_ONCE = 4;

// It starts as zeros, and the host reads it as eight words.
struct Progress {
  uint64 arrivals[2];  // for the barrier; the host clears them before a further launch
  int64 round;         // the next to run
  int64 is_paused;
  int64 tally;         // bidders left over, or paths taken
  int64 farthest;      // the distance of the farthest waiting node that was reached, as a key
  int lengths[4];      // of the work lists: round r reads r % 3, fills the next, and clears the third
};

// Calls work(round, length, next_length) in each round until a list is empty, `last_round` is reached or the time
// is up. No result depends on the order within a list.
template <class Work>
__device__ __forceinline__ void in_rounds(Progress *progress, int64 last_round, int64 allowed_ns, Work work) {
  Team<false> team{progress->arrivals, int(gridDim.x)};
  const bool leads = blockIdx.x == 0 && threadIdx.x == 0;
  const int64 deadline = leads ? now_ns() + allowed_ns : 0;
  int round = progress->round;
  bool is_late = false;
  for (int length; !is_late && round < last_round && (length = team.read(progress->lengths + round % 3)); round++) {
    if (leads) progress->lengths[(round + 2) % 3] = 0;
    work(round, length, progress->lengths + (round + 1) % 3);
    is_late = team.any(leads && now_ns() > deadline);  // the round's writes are complete
  }
  if (leads) progress->round = round, progress->is_paused = is_late;
}
