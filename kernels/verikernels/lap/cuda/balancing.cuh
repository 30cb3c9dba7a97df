// Nearly optimal duals for structured costs, by Sinkhorn's balancing (1964) of exp(-cost / temperature) while the
// temperature falls. Each row spreads one unit over the columns, and a column that gets more than one becomes
// dearer. Steps carry momentum, since under distances a surplus must travel far. What follows is exact from any
// duals, so all of this is in low precision.
//
// A block owns the problem. A team of 4 to 32 lanes owns a row, and a lane CHUNKS runs of 8 columns, so the limit
// is 256 CHUNKS columns. The reduced costs are held as float16, in units of a typical one. The order of sums
// depends on CHUNKS and the block's size, which the launcher takes from the problem's size alone.
#pragma once
#include "oriented.cuh"

// The temperature goes from HOTTEST units to COLDEST / n. STRIDE is the over-relaxation.
constexpr float HOTTEST = 0.3f, COLDEST = 0.5f, STRIDE = 1.4f, MOMENTUM = 0.6f, LN_2 = 0.6931472f;
// A column counts as getting at least this much, which bounds its step.
constexpr float LEAST_SHARE = 0x1p-8f;

__device__ __forceinline__ unsigned short to_half(float x) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}

__device__ __forceinline__ void from_halves(unsigned pair, float &low, float &high) {
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}" : "=f"(low), "=f"(high) : "r"(pair));
}

__device__ __forceinline__ float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Whether the rows' preferences are related, as under distances or costs of low rank. It takes 16 pairs of rows,
// and for each the signs of 64 differences of differences, which cancel any offsets of rows and columns. Under
// independent costs two pairs agree like coin tosses, and the mean square of the standardised count is 1 ± 0.13.
// Needs 32 rows, 128 columns and whole warps. Every thread gets the result.
template <class Cost>
__device__ __forceinline__ bool looks_structured(const Oriented<Cost> &p) {
  __shared__ unsigned above[16][2], below[16][2], squares;
  for (int k = threadIdx.x; k < 1024; k += blockDim.x) {
    const int pair = k / 64, i = pair * (p.n / 32), j = k % 64 + k % 64 / 8 * (p.m / 128 - 1) * 8;
    const auto step = [&](int row) { return double(p.cost(row, j)) - double(p.cost(row, j + p.m / 2)); };
    const double difference = step(i) - step(i + p.n / 2);
    const unsigned up = __ballot_sync(WHOLE_WARP, difference > 0), down = __ballot_sync(WHOLE_WARP, difference < 0);
    if (k % 32 == 0) above[pair][k / 32 % 2] = up, below[pair][k / 32 % 2] = down;
  }
  if (threadIdx.x == 0) squares = 0;
  __syncthreads();  // the signs are complete
  unsigned own = 0;
  for (int k = threadIdx.x; k < 256; k += blockDim.x) {
    const int a = k / 16, b = k % 16;
    int same = 0, other = 0;
    for (int half = 0; half < 2 && a < b; half++) {
      same += __popc(above[a][half] & above[b][half] | below[a][half] & below[b][half]);
      other += __popc(above[a][half] & below[b][half] | below[a][half] & above[b][half]);
    }
    // Too few signs mean mostly ties or forbidden pairs, which is a structure too.
    if (a < b) own += same + other < 16 ? 64 : 16 * (same - other) * (same - other) / (same + other);
  }
  atomicAdd(&squares, own);
  __syncthreads();  // the sum is complete
  return squares > 120 * 28;  // a mean of 1.75
}

template <class Cost, int CHUNKS>
struct Balancing {
  using W = Work<Cost>;
  const Oriented<Cost> &p;
  W *v;
  const W *lowest;       // each row's lowest cost
  float *prices, *steps;  // of each column, up to `width`: its dual in units, and that dual's last change
  float *levels, *drops;  // of each row: its dual, and the reduced cost of dropping out
  float *shares;          // (team, 8 CHUNKS lanes): what each team's rows give each column
  unsigned short *halves;  // (n, width)

  __device__ __forceinline__ int width() const { return p.m + 7 & ~7; }

  // Endless for a pair that is forbidden, or at the limit.
  __device__ __forceinline__ double reduced(int i, int j) const {
    const W c = p.signed_cost(i, j);
    return c < (p.limited ? p.limit : endless<W>()) ? double(c - lowest[i] - v[j]) : INF;
  }

  __device__ __forceinline__ void reduce_columns() {
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
      W low = endless<W>();
      if (!p.has_spares()) {
#pragma unroll 16
        for (int i = 0; i < p.n; i++) low = least(low, p.signed_cost(i, j) - lowest[i]);
      }
      v[j] = low < endless<W>() ? low : 0;
    }
  }

  // About the geometric mean of a sample of the positive reduced costs, or 0. Gates must not count, so a row's
  // largest are left out, as are those over 2^10 times its least.
  __device__ __forceinline__ double typical_cost() const {
    __shared__ unsigned logarithms, count;
    if (threadIdx.x == 0) logarithms = count = 0;
    __syncthreads();  // the sums are clear, and v is complete
    unsigned own_logarithms = 0, own_count = 0;
#pragma unroll 4
    for (int k = threadIdx.x; k < 1024; k += blockDim.x) {
      const double r = reduced(k / 32 * p.n / 32, __umulhi(scramble(k, 1), p.m));
      const unsigned leading = r > 0x1p-1000 ? __double2hiint(r) : 0;
      const unsigned low = warp_min(leading - 1), high = ~warp_min(~leading);
      if (leading && leading < high && leading - low < 10 << 20) own_logarithms += leading >> 12, own_count++;
    }
    atomicAdd(&logarithms, own_logarithms), atomicAdd(&count, own_count);
    __syncthreads();  // the sums are complete
    return count ? __hiloint2double(logarithms / count << 12, 0) : 0;
  }

  __device__ __forceinline__ void hold_costs(double per_unit) {
    for (int first = threadIdx.x / 32 * 4; first < p.n; first += blockDim.x / 8) {
      for (int j = threadIdx.x % 32; j < width(); j += 32) {
        double r[4];
#pragma unroll
        for (int k = 0; k < 4; k++) r[k] = reduced(min(first + k, p.n - 1), min(j, p.m - 1));
#pragma unroll
        for (int k = 0; k < 4; k++)
          if (first + k < p.n) halves[(first + k) * width() + j] = to_half(j < p.m ? r[k] * per_unit : INF);
      }
    }
    for (int j = threadIdx.x; j < width(); j += blockDim.x) prices[j] = steps[j] = 0;
    for (int i = threadIdx.x; i < p.n; i += blockDim.x)
      levels[i] = 0, drops[i] = p.limited ? double(p.limit - lowest[i]) * per_unit : INF;
  }

  // Each row spreads its unit. Its dual from the last sweep keeps the powers within range.
  __device__ __forceinline__ void spread_rows(float cooling, int lanes) {
    const int lane = threadIdx.x & lanes - 1;
    float price[CHUNKS][8], share[CHUNKS][8] = {};
#pragma unroll
    for (int c = 0; c < CHUNKS; c++) {
      const int first = 8 * (c * lanes + lane);
#pragma unroll
      for (int k = 0; k < 8; k++) price[c][k] = first < p.m ? cooling * prices[first + k] : -INF;
    }
    for (int of_warp = (threadIdx.x & ~31) / lanes; of_warp < p.n; of_warp += blockDim.x / lanes) {
      const int own = of_warp + threadIdx.x % 32 / lanes, i = min(own, p.n - 1);
      const uint4 *row = reinterpret_cast<const uint4 *>(halves + i * width());
      const float level = levels[i], lift = cooling * level;
      float weight[CHUNKS][8], sums[4] = {};
#pragma unroll
      for (int c = 0; c < CHUNKS; c++) {
        const uint4 eight = row[min(c * lanes + lane, width() / 8 - 1)];
        const unsigned pairs[4] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
        for (int k = 0; k < 4; k++) from_halves(pairs[k], weight[c][2 * k], weight[c][2 * k + 1]);
#pragma unroll
        for (int k = 0; k < 8; k++)
          sums[k % 4] += weight[c][k] = rough_exp2(__fmaf_rn(weight[c][k], -cooling, price[c][k]) + lift);
      }
      float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
#pragma unroll
      for (int apart = 1; apart < 32; apart *= 2)
        if (apart < lanes) sum += __shfl_xor_sync(WHOLE_WARP, sum, apart);
      sum += p.limited ? rough_exp2(lift - cooling * drops[i]) + 0x1p-120f : 0x1p-120f;
      const float part = own < p.n ? __fdividef(1, sum) : 0;
#pragma unroll
      for (int c = 0; c < CHUNKS; c++) {
#pragma unroll
        for (int k = 0; k < 8; k++) share[c][k] = __fmaf_rn(weight[c][k], part, share[c][k]);
      }
      __syncwarp();  // the team has read the level. Spare teams repeat the last row, which this warp owns
      if (lane == 0 && own < p.n) levels[i] = level - __fdividef(__log2f(sum), cooling);
    }
    float4 *of_team = reinterpret_cast<float4 *>(shares + (threadIdx.x - lane) * 8 * CHUNKS);
#pragma unroll
    for (int c = 0; c < CHUNKS; c++) {
      const float *s = share[c];
      of_team[2 * (c * lanes + lane)] = {s[0], s[1], s[2], s[3]}, of_team[2 * (c * lanes + lane) + 1] = {s[4], s[5], s[6], s[7]};
    }
  }

  __device__ __forceinline__ void move_prices(float cooling, int lanes) {
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
      float share = LEAST_SHARE;
#pragma unroll 8
      for (int at = j; at < blockDim.x * 8 * CHUNKS; at += lanes * 8 * CHUNKS) share += shares[at];
      float step = MOMENTUM * steps[j] - __fdividef(STRIDE * __log2f(share), cooling);
      // A column that may be left over needs no share, and has the dual 0 then.
      if (p.has_spares()) step = min(step, -prices[j]);
      prices[j] += steps[j] = step;
    }
  }

  // Replaces v. The caller's barrier must follow.
  __device__ __forceinline__ void find_duals(int sweeps) {
    reduce_columns();
    const double unit = typical_cost();
    if (unit == 0) return;
    hold_costs(1 / unit);
    int lanes = 4;
    while (8 * CHUNKS * lanes < p.m) lanes *= 2;
    const float fall = __log2f(HOTTEST * p.n / COLDEST) / (sweeps - 1);
    for (int sweep = 0; sweep < sweeps; sweep++) {
      const float cooling = rough_exp2(fall * sweep) / (HOTTEST * LN_2);  // 1 / temperature, for powers of 2
      __syncthreads();  // the prices and the held costs are complete, and the shares have been read
      spread_rows(cooling, lanes);
      __syncthreads();  // the shares are complete, and the prices have been read
      move_prices(cooling, lanes);
    }
    // Under a common offset, duals that are multiples of its last place leave the reduced costs exact.
    W offset = endless<W>();
    for (int i = threadIdx.x % 32; i < p.n; i += 32) offset = least(offset, magnitude(lowest[i]));
    offset = warp_least(offset);
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
      const double change = unit * max(min(prices[j], 256.0f), -256.0f);  // this also removes a NaN
      if constexpr (IS_WHOLE<W>) v[j] += __double2ll_rn(change);
      else v[j] = (v[j] + change - offset) + offset;
      if (p.has_spares()) v[j] = least(v[j], W(0));
    }
  }
};
