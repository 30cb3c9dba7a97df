// Runs a translated function for many points. program.py describes `act` and its arrays.
//
// A thread owns one point at a time, and scratch words of its own. Word k of the scratch of thread t lies at
// k * n_threads + t, and word k of a point's outputs at k * count + point, so that a warp's accesses coalesce.
// There are no barriers. A host compiler can build all of this but the kernel.
#include "../primitives.cuh"
#ifndef __CUDACC__
#include <time.h>
#endif

struct Words {
  int64 *data, step;

  PORTABLE int64 &operator[](int64 place) const { return data[place * step]; }
};

PORTABLE Words advanced(Words words, int64 count) { return {words.data + count * words.step, words.step}; }
PORTABLE const int64 *advanced(const int64 *words, int64 count) { return words + count; }

#ifdef __CUDACC__
PORTABLE float64 now_s() { return now_ns() * 1e-9; }
#else
inline float64 now_s() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}
#endif

#include <generated functions>

PORTABLE void solve_share(const int64 *layout, const int64 *tables, const int64 *given, int64 count, int64 *scratch,
                          int64 *outputs, int64 thread, int64 n_threads) {
  for (int64 point = thread; point < count; point += n_threads) {
    const Words out{outputs + point, count};
    out[0] = as_word(float64(act(layout, tables, given, point, Words{scratch + thread, n_threads}, out)));
  }
}

#ifdef __CUDACC__
__global__ void __launch_bounds__(FROM_PYTHON(_compiler.point_functions.launch.BLOCK))
    solve_points(const int64 *__restrict__ layout, const int64 *__restrict__ tables, const int64 *__restrict__ given,
                 int64 count, int64 *__restrict__ scratch, int64 *__restrict__ outputs, int64 n_threads) {
  const int64 thread = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread < n_threads) solve_share(layout, tables, given, count, scratch, outputs, thread, n_threads);
}
#endif
