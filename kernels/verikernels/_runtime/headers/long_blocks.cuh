// Ends a block that runs too long for a GPU's watchdog, in a kernel that cannot pause. The launcher then raises an
// error. Without a watchdog none of this generates any code.
//
// A thread leaves at once, so the others may then read what it has not written. The clock never goes back, so it is
// enough to call `leave_if_overdue` before anything that other threads wrote is used as an index.
#pragma once
#include "common.cuh"

#ifdef WITH_WATCHDOG
__shared__ int64 block_deadline_ns;
__shared__ uint64 *block_is_overdue;

// This must be the kernel's first statement.
#define WATCH_BLOCK()                                                                                          \
  if (threadIdx.x == 0) block_deadline_ns = now_ns() + grid_cut.block_ns, block_is_overdue = &grid_cut.progress->is_overdue; \
  __syncthreads()

PORTABLE void leave_if_overdue() {
  if (now_ns() < block_deadline_ns) return;
  *block_is_overdue = 1;
  asm volatile("exit;");
}
#else
#define WATCH_BLOCK()
PORTABLE void leave_if_overdue() {}
#endif

// For a loop whose iterations are so cheap that reading the clock in each would slow it.
PORTABLE void leave_if_overdue(int index, int step = 1) {
  if (HAS_WATCHDOG && index % 2048 >= 2048 - step) leave_if_overdue();
}
