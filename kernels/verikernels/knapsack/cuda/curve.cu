// The best profit at every capacity, by Bellman's table.
//
// Some blocks of a cooperative launch own an instance, and a thread every so many of its cells. The table's two
// rows take turns: one is the instance's row of `curves`, and the other is in `spare`. A launch adds some of the
// items, and leaves their whole curve in `curves`. Limit: 2^28 cells.
#include "../../_runtime/headers/team.cuh"
#include "../problem/batch.cuh"

// `signals` starts as zeros, and has two words for each instance of the launch.
__global__ void __launch_bounds__(512, 2)
    fill_curves(Batch batch, int64 *curves, int64 *spare, int entries, int64 first_instance, int blocks, int first_item, int end_item,
                uint64 *signals) {
  const int64 own = blockIdx.x / blocks, at = first_instance + own;
  const int first = blockIdx.x % blocks * blockDim.x + threadIdx.x, threads = blocks * blockDim.x, cells = batch.capacities[at] + 1;
  Team<false> team{signals + 2 * own, blocks};
  int64 *const curve = curves + at * entries, *old = curve, *next = spare + own * entries;
  for (int c = first; c < cells && !first_item; c += threads) old[c] = 0;
  for (int j = first_item; j < min(batch.sizes[at], int64(end_item)); j++) {
    const int64 profit = batch.profits[at * batch.width + j], weight = batch.weights[at * batch.width + j];
    if (profit <= 0 || weight >= cells) continue;
    team.any(false);  // the old row is whole, and the other is no longer read
    for (int c = first; c < cells; c += 4 * threads) {
      int64 best[4];
#pragma unroll
      for (int k = 0; k < 4; k++) {
        const int cell = min(c + k * threads, cells - 1);
        best[k] = max(team.read(old + cell), cell >= weight ? team.read(old + cell - weight) + profit : 0);
      }
#pragma unroll
      for (int k = 0; k < 4; k++)
        if (c + k * threads < cells) next[c + k * threads] = best[k];
    }
    int64 *const done = next;
    next = old, old = done;
  }
  team.any(false);  // the last row is whole
  for (int c = first; c < entries; c += threads)
    if (old != curve || c >= cells) curve[c] = team.read(old + min(c, cells - 1));
}
