// What all kernels share. The functions marked PORTABLE also build with a host compiler.
#pragma once

#ifdef __CUDACC__
#define PORTABLE __device__ __forceinline__
#define INF __longlong_as_double(0x7ff0000000000000LL)
#else
#include <math.h>
#define PORTABLE inline
#define INF HUGE_VAL
#endif

using int64 = long long;
using uint64 = unsigned long long;

constexpr unsigned WHOLE_WARP = 0xffffffffu;

// A GPU with a watchdog has a build of its own, which begins with watchdog.cuh.
#ifdef WITH_WATCHDOG
constexpr bool HAS_WATCHDOG = true;
#else
constexpr bool HAS_WATCHDOG = false;
#endif

#ifdef __CUDACC__
PORTABLE int64 now_ns() {
  int64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
#endif

// read_source in cuda_functions.py fills these in.
enum Status : signed char { FROM_PYTHON(verdicts.Status) };
enum Verdict : signed char { FROM_PYTHON(verdicts.Verdict) };
