// The paths of search.cuh for a problem of at most 32 columns, with the same ties and the same roundings.
//
// A warp owns the problem, and a lane one column together with the row that is matched to it. The costs
// lie in shared memory, (n, m), already signed and capped; all else is in registers.
#pragma once
#include "search.cuh"

// The bit of the nearest open column. The leading words of the distances usually settle it.
template <class W>
__device__ __forceinline__ unsigned nearest_lane(W distance, bool open, unsigned free_cols) {
  const uint64 key = ordered(distance);
  const unsigned high = open ? unsigned(key >> 32) : ~0u;
  const bool close = high == warp_min(high);
  unsigned near = __ballot_sync(WHOLE_WARP, close);
  if (near & near - 1) {
    const unsigned low = close ? unsigned(key) : ~0u;
    near &= __ballot_sync(WHOLE_WARP, low == warp_min(low));
    if (near & free_cols) near &= free_cols;
    near &= -near;
  }
  return near;
}

// Matches every free row, and returns one that has no path, or -1.
template <class W>
__device__ __forceinline__ int match_in_tile(const W *tile, int n, int m, const W *u, int *row_of, Column<W> &column,
                                             int64 &n_steps, int64 &n_paths) {
  const int lane = threadIdx.x;
  const bool real = lane < m;
  const W *costs = tile + (real ? lane : 0);
  int row = real ? row_of[lane] : FREE, steps = 0, stuck = -1;
  W own_u = row >= 0 ? u[row] : 0;
  unsigned free_cols = __ballot_sync(WHOLE_WARP, real && row < 0);
  for (unsigned waiting = __ballot_sync(WHOLE_WARP, lane < n && u[lane] == endless<W>()); waiting; waiting &= waiting - 1) {
    const int root = __ffs(waiting) - 1;
    W distance = costs[root * m] - column.v + 0;
    int from = -1;
    bool open = real;
    unsigned near;
    for (steps++; !((near = nearest_lane(distance, open, free_cols)) & free_cols); steps++) {
      const int j = 31 - __clz(near), i = __shfl_sync(WHOLE_WARP, row, j);
      const W offer = costs[i * m] - column.v + __shfl_sync(WHOLE_WARP, distance - own_u, j);
      open &= lane != j;
      if (open & (offer < distance)) distance = offer, from = j;
    }
    const int sink = 31 - __clz(near);
    const W reach = __shfl_sync(WHOLE_WARP, distance, sink);
    const bool scanned = real && !open;
    n_paths++;
    if (reach == endless<W>()) {
      stuck = root, column.rank = scanned ? SCANNED : 0;
      break;
    }
    if (scanned) column.v -= reach - distance, own_u += reach - distance;
    bool on_path = false;
    for (int j = sink; j >= 0; j = __shfl_sync(WHOLE_WARP, from, j)) on_path |= lane == j;
    const int next_row = __shfl_sync(WHOLE_WARP, row, from);
    const W next_u = __shfl_sync(WHOLE_WARP, own_u, from);
    if (on_path) row = from < 0 ? root : next_row, own_u = from < 0 ? reach : next_u;
    free_cols ^= near;
  }
  if (real) row_of[lane] = row;
  n_steps += steps;
  return stuck;
}
