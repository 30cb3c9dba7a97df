// Cuts a launch between its blocks. On a GPU with a watchdog, watchdog.py opens each kernel with `skips_block`.
//
// A block that would start after the launch's time is up returns at once. The host then launches the same grid again,
// and the blocks that have run return at once. So each block runs exactly once, with its own blockIdx and gridDim.
#pragma once
#define WITH_WATCHDOG
#include "common.cuh"

struct GridProgress {
  uint64 started_ns, has_blocks_left, is_overdue;  // all are zero before each launch
  bool has_run[1];                                 // one for each block
};

struct GridCut {
  GridProgress *progress;  // null if the launch is not to be cut
  int64 allowed_ns;
  int64 block_ns;  // for long_blocks.cuh

  PORTABLE bool skips_block() const { return progress && __syncthreads_or(threadIdx.x == 0 && !claims_block()); }

  // The first block to ask always runs, so every launch makes progress.
  PORTABLE bool claims_block() const {
    if (progress->has_run[blockIdx.x]) return false;
    const int64 now = now_ns(), started = atomicCAS(&progress->started_ns, 0ULL, uint64(now));
    const bool is_late = started && now - started >= allowed_ns;
    if (is_late) progress->has_blocks_left = 1;
    return progress->has_run[blockIdx.x] = !is_late;
  }
};
