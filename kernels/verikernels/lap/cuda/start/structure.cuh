// Whether the rows' preferences are related, as under distances or costs of low rank. Only the work depends on it.
//
// It takes 16 pairs of rows, and for each the signs of up to 64 differences of differences, which cancel any offsets
// of rows and columns. Under independent costs two pairs agree like coin tosses, so the mean square of their
// standardised count of agreements is 1, give or take 0.13. A block of whole warps owns the problem.
#pragma once
#include "../oriented.cuh"

constexpr int PAIRS = 16, SIGNS = 64;
// Sums are in whole sixteenths, so that their order does not matter.
constexpr int ONE = 16, MOST_INDEPENDENT = ONE * 7 / 4;

// Every thread gets the result.
template <class Cost>
__device__ __forceinline__ bool looks_structured(const Oriented<Cost> &p) {
  __shared__ unsigned above[PAIRS][2], below[PAIRS][2], squares;
  if (p.n < 2 * PAIRS) return true;
  // A warp takes two pairs at a time. Columns come in runs of 8, to read fewer lines of memory.
  for (int pair = threadIdx.x / 32 * 2, lane = threadIdx.x % 32; pair < PAIRS; pair += blockDim.x / 16) {
    double differences[4];
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const int j = lane % 8 + (k % 2 * 32 + lane) / 8 * 8 * max(p.m / (2 * SIGNS), 1);
      const Cost *corner = p.data + (pair + k / 2) * (p.n / (2 * PAIRS)) * p.row_stride + min(j, p.m / 2 - 1) * p.col_stride;
      const int64 down = p.n / 2 * p.row_stride, across = p.m / 2 * p.col_stride;
      const auto cost = [&](int64 offset) { return double(p.capped(p.with_sign(widen(__ldg(corner + offset))))); };
      differences[k] = (cost(0) - cost(across) - (cost(down) - cost(down + across))) * (j < p.m / 2);
    }
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const unsigned up = __ballot_sync(WHOLE_WARP, differences[k] > 0), down = __ballot_sync(WHOLE_WARP, differences[k] < 0);
      if (lane == 0) above[pair + k / 2][k % 2] = up, below[pair + k / 2][k % 2] = down;
    }
  }
  if (threadIdx.x == 0) squares = 0;
  __syncthreads();  // the signs are complete
  unsigned own = 0;
  for (int k = threadIdx.x; k < PAIRS * PAIRS; k += blockDim.x) {
    const int a = k / PAIRS, b = k % PAIRS;
    if (a >= b) continue;
    int same = 0, other = 0;
    for (int half = 0; half < 2; half++) {
      same += __popc(above[a][half] & above[b][half] | below[a][half] & below[b][half]);
      other += __popc(above[a][half] & below[b][half] | below[a][half] & above[b][half]);
    }
    // Too few signs mean mostly ties or forbidden pairs, which is a structure too.
    own += same + other < 12 ? 4 * ONE : ONE * (same - other) * (same - other) / (same + other);
  }
  atomicAdd(&squares, own);
  __syncthreads();  // the sum is complete
  return squares > PAIRS * (PAIRS - 1) / 2 * MOST_INDEPENDENT;
}
