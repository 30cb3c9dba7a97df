// Lets a block stop when its time is up, and go on in the next launch. pauses.py is the launcher's side.
// Without a watchdog none of this generates any code.
//
// A kernel asks `is_due` between steps. If so, it saves the values and the shared memory that it needs, and returns.
// In the next launch the blocks that are done return at once, and the others restore those values.
#pragma once
#include "common.cuh"

constexpr int SAVED_THREAD_BYTES = FROM_PYTHON(_runtime.pauses.SAVED_THREAD_BYTES);

// Passed by value.
struct Pauses {
  bool *is_paused;  // for each block; null if they are not to pause
  char *saved;      // for each block: its threads' values, and its dynamic shared memory
  int64 shared_bytes, allowed_ns, is_later_launch;
};

class Pause {
  const Pauses &given;
  int64 deadline_ns;

  template <bool SAVES, class... Values>
  PORTABLE void copy(void *shared, Values &...values) const {
    static_assert((0 + ... + sizeof(Values)) <= SAVED_THREAD_BYTES);
    char *const of_block = given.saved + blockIdx.x * (blockDim.x * SAVED_THREAD_BYTES + given.shared_bytes);
    char *own = of_block + threadIdx.x * SAVED_THREAD_BYTES, *rest = of_block + blockDim.x * SAVED_THREAD_BYTES;
    __syncthreads();  // shared memory is at rest, and every thread has read is_paused
    ((SAVES ? memcpy(own, &values, sizeof(values)) : memcpy(&values, own, sizeof(values)), own += sizeof(values)), ...);
    for (int k = threadIdx.x; k < given.shared_bytes; k += blockDim.x)
      SAVES ? rest[k] = static_cast<char *>(shared)[k] : static_cast<char *>(shared)[k] = rest[k];
    if (threadIdx.x == 0) given.is_paused[blockIdx.x] = SAVES;
    __syncthreads();  // shared memory is whole
  }

 public:
  PORTABLE Pause(const Pauses &given) : given(given), deadline_ns(0) {}

  PORTABLE bool resumes() const { return HAS_WATCHDOG && given.is_later_launch; }
  PORTABLE bool is_done() const { return resumes() && !given.is_paused[blockIdx.x]; }

  // A barrier, for the whole block. The first call starts the clock, so every launch makes progress.
  PORTABLE bool is_due() {
    if (!HAS_WATCHDOG || !given.is_paused) return false;
    const bool is_first = deadline_ns == 0;
    if (is_first) deadline_ns = now_ns() + given.allowed_ns;
    return __syncthreads_or(!is_first && threadIdx.x == 0 && now_ns() >= deadline_ns);
  }

  // The values must hold no address in shared memory.
  template <class... Values>
  PORTABLE void save(void *shared, Values &...values) const { copy<true>(shared, values...); }
  template <class... Values>
  PORTABLE void restore(void *shared, Values &...values) const { copy<false>(shared, values...); }
};
