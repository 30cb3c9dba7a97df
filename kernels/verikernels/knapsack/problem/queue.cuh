// Tasks that the blocks of a launch take one by one. When the launch's time is up, a block takes no more, and may
// pause in a task. launch.py then launches the same grid again, and the same block resumes that task.
#pragma once
#include "../../_runtime/headers/common.cuh"

struct Task {
  int64 at;  // -1 if this block has nothing more to do in this launch
  bool resumes;
};

// The time at which this block should stop.
__shared__ int64 pause_ns;

// Passed by value, and built by launch.py. All threads of a block call `first`, `next` and `pause` together.
struct Queue {
  const int64 *members;  // null for all the numbers below `count`
  int64 count, launch_ns;
  // It starts as zeros: whether work is left, the tickets drawn, and for each block its paused task plus 1.
  uint64 *progress;

  // A block gets this task however late it is, so every launch makes progress.
  __device__ __forceinline__ Task first() const {
    return shared([&] {
      pause_ns = now_ns() + launch_ns;
      const int64 paused = progress[2 + blockIdx.x];
      progress[2 + blockIdx.x] = 0;
      return paused ? Task{paused - 1, true} : drawn();
    });
  }

  __device__ __forceinline__ Task next() const {
    return shared([&] {
      if (now_ns() < pause_ns) return drawn();
      progress[0] = 1;
      return Task{-1};
    });
  }

  __device__ __forceinline__ void pause(Task task) const {
    if (threadIdx.x == 0) progress[0] = 1, progress[2 + blockIdx.x] = task.at + 1;
  }

 private:
  __device__ __forceinline__ Task drawn() const {
    const int64 ticket = atomicAdd(progress + 1, 1ULL);
    return {ticket >= count ? -1 : members ? members[ticket] : ticket};
  }

  template <class Choose>
  static __device__ __forceinline__ Task shared(Choose choose) {
    __shared__ Task task;
    __syncthreads();  // the block has finished the last
    if (threadIdx.x == 0) task = choose();
    __syncthreads();  // the task is chosen
    return task;
  }
};
