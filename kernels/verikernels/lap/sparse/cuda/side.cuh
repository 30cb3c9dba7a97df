// A side of a sparse problem, as in sides.py, and the work lists of the kernels that run in rounds.
#pragma once
#include "../../../_runtime/headers/common.cuh"

constexpr int FREE = FROM_PYTHON(lap.sparse.sides.FREE);

template <class W>
struct Side {
  int64 count;
  const int64 *start;
  const int *partner;
  const W *cost, *leave;
  W *dual;
  int *mate;

  __device__ __forceinline__ bool waits(int i) const { return i < count && mate[i] == FREE && dual[i] < leave[i]; }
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

// It starts as zeros. steps.py reads it as words.
struct Progress {
  // Round r works on the list of word r % 3, fills that of the next, and clears the third. A word's high half is
  // the list's length. Its low half counts the blocks that have finished filling it, so one load shows both.
  uint64 lists[3];
  int64 round;  // the next to run
  int64 is_paused;
  int64 farthest;  // the distance of the farthest waiting node that was reached, as a key
  uint64 tally;    // bidders left over, or paths taken
  uint64 waiting[2];
  int64 is_overflow;
};

// Returns where this lane's `count` items go in a list. The whole warp calls it.
__device__ __forceinline__ int reserve(uint64 *list, int count) {
  int through = count, first = 0;
  for (int apart = 1; apart < 32; apart *= 2) {
    const int below = __shfl_up_sync(WHOLE_WARP, through, apart);
    if (threadIdx.x % 32 >= apart) through += below;
  }
  if (threadIdx.x % 32 == 31 && through) first = atomicAdd(list, uint64(through) << 32) >> 32;
  return __shfl_sync(WHOLE_WARP, first, 31) + through - count;
}

// Calls work(round, length, next_list) in each round until a list is empty, `last_round` is reached or the time
// is up. All blocks must be resident. No result depends on the order within a list.
template <class Work>
__device__ __forceinline__ void in_rounds(Progress *progress, int last_round, int64 allowed_ns, Work work) {
  constexpr uint64 LATE = 1u << 31;
  __shared__ uint64 seen;
  const bool leads = blockIdx.x == 0 && threadIdx.x == 0;
  const int64 deadline = HAS_WATCHDOG && leads ? now_ns() + allowed_ns : 0;
  int round = progress->round;
  uint64 list = progress->lists[round % 3] & ~LATE;
  for (; list >> 32 && !(list & LATE) && round < last_round; round++) {
    uint64 *next = progress->lists + (round + 1) % 3;
    if (leads) progress->lists[(round + 2) % 3] = 0;
    work(round, int(list >> 32), next);
    __syncthreads();  // the block's writes are done, and `seen` has been read
    if (threadIdx.x == 0) {
      // The release publishes the whole block's writes, and the acquire shows it the other blocks'.
      const uint64 arrival = HAS_WATCHDOG && leads && now_ns() > deadline ? LATE + 1 : 1;
      asm volatile("red.release.gpu.global.add.u64 [%0], %1;" : : "l"(next), "l"(arrival) : "memory");
      do asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(list) : "l"(next) : "memory");
      while ((list & (LATE - 1)) < gridDim.x);
      seen = list;
    }
    __syncthreads();  // every block has finished the round
    list = seen;
  }
  if (leads) progress->round = round, progress->is_paused = list & LATE;
}
