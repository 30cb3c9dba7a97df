// Lets a block stop between two steps on a GPU with a watchdog. The launcher then starts it again.
#pragma once
#include "../../../_runtime/headers/common.cuh"

struct Pause {
  int *has_work_left;  // null without a watchdog
  int64 allowed_ns;

  // All threads of the block call this together.
  PORTABLE bool is_due(int64 started_ns) const {
    if (!has_work_left || !__syncthreads_or(now_ns() - started_ns >= allowed_ns)) return false;
    *has_work_left = 1;
    return true;
  }
};
