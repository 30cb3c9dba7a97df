// Whether the rows' preferences are related, as under distances or costs of low rank. Only the work depends on it.
//
// It takes 16 pairs of rows, and for each the signs of up to 64 differences of differences, which cancel any offsets
// of rows and columns. Under independent costs two pairs agree like coin tosses, so the mean square of their
// standardised count of agreements is 1, give or take 0.13. A block of whole warps owns the problem.
#pragma once
#include "oriented.cuh"

constexpr int PAIRS = 16, SIGNS = 64;
// Sums are in whole sixteenths, so that their order does not matter.
constexpr int ONE = 16, MOST_INDEPENDENT = ONE * 7 / 4;

// Every thread gets the result.
template <class Cost>
__device__ __forceinline__ bool looks_structured(const Oriented<Cost> &p) {
  __shared__ unsigned above[PAIRS][2], below[PAIRS][2], squares;
  if (p.n < 2 * PAIRS) return true;
#pragma unroll 4
  for (int k = threadIdx.x; k < PAIRS * SIGNS; k += blockDim.x) {
    // Columns come in runs of 8, to read fewer lines of memory.
    const int pair = k / SIGNS, i = pair * (p.n / (2 * PAIRS)), j = k % 8 + k % SIGNS / 8 * 8 * max(p.m / (2 * SIGNS), 1);
    const int first = min(j, p.m / 2 - 1), second = first + p.m / 2;
    const auto step = [&](int row) { return double(p.cost(row, first)) - double(p.cost(row, second)); };
    const double difference = (step(i) - step(i + p.n / 2)) * (j == first);
    const unsigned up = __ballot_sync(WHOLE_WARP, difference > 0), down = __ballot_sync(WHOLE_WARP, difference < 0);
    if (k % 32 == 0) above[pair][k / 32 % 2] = up, below[pair][k / 32 % 2] = down;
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
