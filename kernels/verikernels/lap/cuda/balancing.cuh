// Nearly optimal duals for structured costs, by Sinkhorn's balancing (1964) of exp(-cost / temperature) while the
// temperature falls. Each row spreads one unit over the columns, and a column that gets more than one becomes
// dearer. Steps carry momentum, since under distances a surplus must travel far. What follows is exact from any
// duals, so all of this is in low precision.
//
// A block owns the problem. A team of 4 to 32 lanes owns a row, and a lane CHUNKS runs of 8 columns, so the limit
// is 256 CHUNKS columns. The weights are held as bfloat16, and squaring them halves the temperature. The order of
// sums depends on CHUNKS and the block's size, which the launcher takes from the problem's size alone.
#pragma once
#include "oriented.cuh"

// In units of a typical reduced cost, the temperature goes from about HOTTEST to COLDEST / n.
constexpr float HOTTEST = 0.3f, COLDEST = 0.5f, LOG2_E = 1.442695f;
constexpr float OVER_RELAXATION = 1.4f, MOMENTUM = 0.65f;
// A column counts as getting at least LEAST_SHARE, which bounds its step. The other two keep sums within range.
constexpr float LEAST_SHARE = 0x1p-8f, LEAST_SUM = 0x1p-100f, MOST_BITS = 50;

// The upper number of a pair keeps the lower one's bits. They lie below its own last place.
__device__ __forceinline__ void unpack(uint4 eight, float (&weights)[8]) {
  const unsigned pairs[4] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
  for (int k = 0; k < 4; k++) weights[2 * k] = __uint_as_float(pairs[k] << 16), weights[2 * k + 1] = __uint_as_float(pairs[k]);
}

__device__ __forceinline__ uint4 pack(const float (&weights)[8]) {
  const auto pair = [&](int k) { return __byte_perm(__float_as_uint(weights[k]), __float_as_uint(weights[k + 1]), 0x7632); };
  return {pair(0), pair(2), pair(4), pair(6)};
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
  float *prices, *steps;   // of each column: its dual in units, and that dual's last change
  float *bits, *factors;   // of each column, up to `width`: the logarithm of its weights' factor, and the factor
  float *drops;            // of each row: the weight of dropping out
  float *shares;           // (team, 8 CHUNKS lanes): what each team's rows give each column, without its factor
  unsigned short *weights;  // (n, width)

  __device__ __forceinline__ int width() const { return p.m + 7 & ~7; }

  // Endless for a pair that is forbidden, or at the limit.
  __device__ __forceinline__ double reduced(int i, int j) const {
    const W c = p.with_sign(widen(__ldg(p.data + i * p.row_stride + j * p.col_stride))), r = c - lowest[i] - v[j];
    return c < (p.limited ? p.limit : endless<W>()) ? double(r) : INF;
  }

  __device__ __forceinline__ void reduce_columns() {
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
      W low = endless<W>();
      if (!p.has_spares()) {
        const Cost *entry = p.data + j * p.col_stride;
#pragma unroll 16
        for (int i = 0; i < p.n; i++, entry += p.row_stride) low = least(low, p.with_sign(widen(__ldg(entry))) - lowest[i]);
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

  // `rate` is the bits that a weight loses for each unit of its reduced cost.
  __device__ __forceinline__ void weigh_pairs(double rate) {
    for (int top = threadIdx.x / 32 * 8; top < p.n; top += blockDim.x / 4) {
      for (int left = 2 * (threadIdx.x % 32); left < width(); left += 64) {
        float r[8][2];
#pragma unroll
        for (int k = 0; k < 16; k++) r[k / 2][k % 2] = reduced(min(top + k / 2, p.n - 1), min(left + k % 2, p.m - 1)) * rate;
#pragma unroll
        for (int k = 0; k < 8; k++) {
          const unsigned pair = __byte_perm(__float_as_uint(exp2f(-r[k][0])), __float_as_uint(exp2f(-r[k][1])), 0x7632);
          if (top + k < p.n) *reinterpret_cast<unsigned *>(weights + (top + k) * width() + left) = pair;
        }
      }
    }
    for (int j = threadIdx.x; j < width(); j += blockDim.x) prices[j] = steps[j] = bits[j] = 0, factors[j] = j < p.m;
    for (int i = threadIdx.x; i < p.n; i += blockDim.x) drops[i] = p.limited ? exp2f(double(lowest[i] - p.limit) * rate) : 0;
  }

  // Each row spreads its unit. With COOLS, each weight then becomes the square of its part of that unit.
  // Lanes beyond the last run read that run again, under factors of 0.
  template <int LANES, bool COOLS>
  __device__ __forceinline__ void spread_rows() {
    constexpr int ROWS = CHUNKS > 2 ? 1 : 2;
    const int lane = threadIdx.x % LANES, teams = blockDim.x / LANES, runs = width() / 8;
    __align__(16) float factor[CHUNKS][8] = {}, share[CHUNKS][8] = {};
    uint4 *own[CHUNKS];
#pragma unroll
    for (int k = 0; k < 2 * CHUNKS; k++) {
      const int run = k / 2 * LANES + lane;
      if (run < runs) reinterpret_cast<float4 *>(factor)[k] = reinterpret_cast<const float4 *>(factors)[2 * run + k % 2];
      own[k / 2] = reinterpret_cast<uint4 *>(weights) + min(run, runs - 1);
    }
    for (int of_warp = threadIdx.x / 32 * (32 / LANES) * ROWS; of_warp < p.n; of_warp += ROWS * teams) {
      const int first = of_warp + threadIdx.x % 32 / LANES;
      float weight[ROWS][CHUNKS][8], sums[ROWS], drop[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int i = min(first + r * (32 / LANES), p.n - 1);
        float parts[2] = {};
#pragma unroll
        for (int c = 0; c < CHUNKS; c++) {
          unpack(own[c][i * runs], weight[r][c]);
#pragma unroll
          for (int k = 0; k < 8; k++) parts[k % 2] = __fmaf_rn(weight[r][c][k], factor[c][k], parts[k % 2]);
        }
        drop[r] = drops[i], sums[r] = parts[0] + parts[1];
      }
#pragma unroll
      for (int apart = 1; apart < LANES; apart *= 2) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) sums[r] += __shfl_xor_sync(WHOLE_WARP, sums[r], apart);
      }
      if (COOLS) __syncwarp();  // this warp's rows have been read, also by its spare lanes
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int i = first + r * (32 / LANES);
        const float part = i < p.n ? __fdividef(1, sums[r] + drop[r] + LEAST_SUM) : 0;
        const auto square = [](float x) { return x * x; };
#pragma unroll
        for (int c = 0; c < CHUNKS; c++) {
#pragma unroll
          for (int k = 0; k < 8; k++) {
            share[c][k] = __fmaf_rn(weight[r][c][k], part, share[c][k]);
            if (COOLS) weight[r][c][k] = square(weight[r][c][k] * part * factor[c][k]);
          }
          if (COOLS && i < p.n && c * LANES + lane < runs) own[c][i * runs] = pack(weight[r][c]);
        }
        if (COOLS && i < p.n && lane == 0) drops[i] = square(drop[r] * part);
      }
    }
    float4 *of_team = reinterpret_cast<float4 *>(shares + (threadIdx.x - lane) * 8 * CHUNKS);
#pragma unroll
    for (int k = 0; k < 2 * CHUNKS; k++) of_team[2 * (k / 2 * LANES + lane) + k % 2] = reinterpret_cast<const float4 *>(share)[k];
  }

  // `rate` is that of the sweep just made. The block needs a multiple of 8 teams.
  template <int LANES>
  __device__ __forceinline__ void move_prices(float rate, bool has_cooled) {
    constexpr int APART = 8 * CHUNKS * LANES;
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
      float share = 0;
#pragma unroll 1
      for (int at = j; at < blockDim.x * 8 * CHUNKS; at += 8 * APART) {
#pragma unroll
        for (int k = 0; k < 8; k++) share += shares[at + k * APART];
      }
      float step = MOMENTUM * steps[j] - __fdividef(OVER_RELAXATION * __log2f(share * factors[j] + LEAST_SHARE), rate);
      // A column that may be left over needs no share, and has the dual 0 then.
      if (p.has_spares()) step = min(step, -prices[j]);
      prices[j] += steps[j] = step;
      bits[j] = has_cooled ? 2 * rate * step : bits[j] + rate * step;
      factors[j] = exp2f(max(min(bits[j], MOST_BITS), -MOST_BITS));
    }
  }

  // Takes the fewest lanes that hold a row, from LANES on.
  template <int LANES>
  __device__ __forceinline__ void anneal(float rate, int coolings, int sweeps_each) {
    if constexpr (LANES < 32)
      if (8 * CHUNKS * LANES < p.m) return anneal<2 * LANES>(rate, coolings, sweeps_each);
    for (; coolings >= 0; coolings--, rate *= 2) {
#pragma unroll 1
      for (int sweep = 1; sweep <= sweeps_each; sweep++) {
        const bool cools = coolings && sweep == sweeps_each;
        __syncthreads();  // the factors and the weights are complete, and the shares have been read
        if (cools) spread_rows<LANES, true>();
        else spread_rows<LANES, false>();
        __syncthreads();  // the shares are complete, and the factors have been read
        move_prices<LANES>(rate, cools);
      }
    }
  }

  // Replaces v. The caller's barrier must follow.
  __device__ __forceinline__ void find_duals(int sweeps_each, uint64 *clocks) {
    reduce_columns();
    const double unit = typical_cost();
    if (unit == 0) return;
    if (!threadIdx.x) clocks[2] = clock64();
    const int coolings = __float2int_rn(__log2f(HOTTEST * p.n / COLDEST));
    const float rate = LOG2_E * p.n / COLDEST / (1 << coolings);
    weigh_pairs(rate / unit);
    if (!threadIdx.x) clocks[3] = clock64();
    anneal<(CHUNKS > 2 ? 16 : 4)>(rate, coolings, sweeps_each);
    if (!threadIdx.x) clocks[4] = clock64();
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
