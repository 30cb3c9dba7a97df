// The checksum and the sums behind the statistics, for a chunk of numbers. statistics.py defines them.
//
// numbers is (point, stream, draw), with under 2^31 a point. A block owns one row of `sums`, (point, part,
// SUMS), and every chunk adds to it, so the order of the sums depends on a point's shape alone.
#include "../../_runtime/headers/common.cuh"

constexpr int BINS = FROM_PYTHON(ranlux.verify.statistics.BINS);
constexpr int EARLY = FROM_PYTHON(ranlux.verify.statistics.EARLY);
constexpr int POOLED = FROM_PYTHON(ranlux.verify.statistics.POOLED);
constexpr int THREADS = 256, SUMS = POOLED + EARLY;

// Passed by value, as `Chunk` in statistics.py.
struct Chunk {
  int64 n_streams, n_draws;
  int64 first_stream, first_draw;  // of numbers[0][0]
  int64 halo_streams, halo_draws;  // so many at the start are there as neighbours only
  int64 stream_length;
  int64 bits;                      // of raw numbers; 0 for uniform, and -1 for normal ones
};

__device__ __forceinline__ uint64 scrambled(double number, uint64 place) {
  uint64 x = __double_as_longlong(number) + place * 0x9e3779b97f4a7c15ULL;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL, x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
  return x ^ x >> 31;
}

// counts is (point, BINS + 1): the histogram, and then the checksum.
__global__ void __launch_bounds__(THREADS) tally(const double *numbers, Chunk c, int n_parts, double *sums, uint64 *counts) {
  __shared__ unsigned histogram[BINS];
  __shared__ double of_warps[THREADS / 32][SUMS];
  const unsigned part = blockIdx.x % n_parts, width = c.n_draws, size = c.n_streams * width;
  const int64 point = blockIdx.x / n_parts;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const double unit = 1. / (1LL << max(c.bits, 0LL));
  const auto centred = [&](double x) { return c.bits < 0 ? 0.5 * erf(x * 0.7071067811865476) : x * unit - 0.5; };
  numbers += point * size, counts += point * (BINS + 1);
  histogram[threadIdx.x] = 0;
  __syncthreads();  // the histogram is clear

  double pooled[POOLED] = {}, early = 0;
  uint64 checksum = 0;
#pragma unroll 4
  for (unsigned at = part * THREADS + threadIdx.x; at < size; at += n_parts * THREADS) {
    const unsigned k = at / width, j = at - k * width;
    const double x = numbers[at], left = numbers[at - (j > 0)], above = numbers[at - (k > 0) * width];
    if (k < c.halo_streams || j < c.halo_draws) continue;
    const double u = centred(x), y = c.bits < 0 ? x : u, square = y * y;
    pooled[0] += y, pooled[1] += square, pooled[2] += square * y, pooled[3] += square * square;
    if (j > 0) pooled[4] += u * centred(left);
    if (k > 0 && c.first_draw + j >= EARLY) pooled[5] += u * centred(above);
    checksum += scrambled(x, (c.first_stream + k) * c.stream_length + c.first_draw + j);
    atomicAdd(histogram + int(fmin(fmax((u + 0.5) * BINS, 0.), BINS - 1.)), 1u);
  }
  if (c.first_draw == 0 && lane < min(width, EARLY))
    for (unsigned k = 1 + part * (THREADS / 32) + warp; k < c.n_streams; k += n_parts * (THREADS / 32))
      early += centred(numbers[k * width + lane]) * centred(numbers[(k - 1) * width + lane]);

  for (int apart = 16; apart; apart /= 2) {
    checksum += __shfl_xor_sync(WHOLE_WARP, checksum, apart);
#pragma unroll
    for (int s = 0; s < POOLED; s++) pooled[s] += __shfl_xor_sync(WHOLE_WARP, pooled[s], apart);
  }
  if (lane < EARLY) of_warps[warp][POOLED + lane] = early;
  if (lane == 0) {
#pragma unroll
    for (int s = 0; s < POOLED; s++) of_warps[warp][s] = pooled[s];
    atomicAdd(counts + BINS, checksum);
  }
  __syncthreads();  // the histogram and of_warps are complete
  atomicAdd(counts + threadIdx.x, uint64(histogram[threadIdx.x]));
  if (threadIdx.x >= SUMS) return;
  double total = 0;
  for (int other = 0; other < THREADS / 32; other++) total += of_warps[other][threadIdx.x];
  sums[int64(blockIdx.x) * SUMS + threadIdx.x] += total;
}
