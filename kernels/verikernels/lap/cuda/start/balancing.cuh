// Nearly optimal duals for structured costs, by Sinkhorn's balancing (1964) of exp(-cost / temperature) while the
// temperature falls. Each row spreads one unit over the columns, and a column that gets more than one becomes
// dearer. Steps carry momentum, since under distances a surplus must travel far. What follows is exact from any
// duals, so all of this is in low precision.
//
// A block owns the problem. A team of 4 to 32 lanes owns a row, and a lane CHUNKS runs of 8 columns, so the limit
// is 256 CHUNKS columns. The weights are held as bfloat16, and squaring them halves the temperature. The order of
// sums depends on CHUNKS and the block's size, which the launcher takes from the problem's size alone.
#pragma once
#include "../../../_runtime/headers/bfloat16.cuh"
#include "../oriented.cuh"

// In units of a typical reduced cost, the temperature goes from about HOTTEST to COLDEST / n.
constexpr float HOTTEST = 0.3f, COLDEST = 0.5f, LOG2_E = 1.442695f;
constexpr float OVER_RELAXATION = 1.4f;
// A column counts as getting at least LEAST_SHARE, which bounds its step. The other two keep sums within range.
constexpr float LEAST_SHARE = 0x1p-8f, LEAST_SUM = 0x1p-100f, MOST_BITS = 50;

struct Schedule {
  int coolings, sweeps_each;
  float momentum;

  // Under distances a surplus travels about sqrt(n) columns. Independent costs need only the last temperatures.
  __device__ __forceinline__ Schedule(int n, int m, bool is_structured) {
    // With only a few columns to spare, it must also travel to them.
    const float pace = n < m && 4 * m < 5 * n ? 0.6f : 0.38f;
    coolings = is_structured ? __float2int_rn(__log2f(HOTTEST * n / COLDEST)) : 3;
    sweeps_each = is_structured ? min(max(__float2int_rn(pace * sqrtf(n)), 3), 13) : 3;
    momentum = 0.6f + sweeps_each / 60.0f;
  }
};

struct __align__(16) Run {
  TwoBfloats pairs[4];
};

template <class Cost, int CHUNKS>
struct Balancing {
  using W = Work<Cost>;
  const Oriented<Cost> &p;
  W *v;
  const W *lowest;       // each row's lowest cost
  float *prices, *steps;   // of each column: its dual in units, and that dual's last change
  float *bits;             // of each column: the logarithm of the factor on its weights
  float *drops;            // of each row: the weight of dropping out
  Bfloat *factors;         // of each column, up to `width`
  Bfloat *shares;          // (team, 8 CHUNKS lanes): what each team's rows give each column, without its factor
  Bfloat *weights;         // (n, width)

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
    // A warp reads 32 columns of each of four rows at a time, from 16 rows in all.
    for (int first = threadIdx.x / 32 * 4; first < 16; first += blockDim.x / 8) {
      double sample[4];
#pragma unroll
      for (int k = 0; k < 4; k++) sample[k] = reduced((first + k) * p.n / 16, __umulhi(scramble(first + k, threadIdx.x % 32), p.m));
#pragma unroll
      for (int k = 0; k < 4; k++) {
        const unsigned leading = sample[k] > 0x1p-1000 ? __double2hiint(sample[k]) : 0;
        const unsigned low = warp_min(leading - 1), high = ~warp_min(~leading);
        if (leading && leading < high && leading - low < 10 << 20) own_logarithms += leading >> 12, own_count++;
      }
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
        for (int k = 0; k < 8; k++)
          if (top + k < p.n) *reinterpret_cast<TwoBfloats *>(weights + (top + k) * width() + left) = {exp2f(-r[k][0]), exp2f(-r[k][1])};
      }
    }
    for (int j = threadIdx.x; j < width(); j += blockDim.x) prices[j] = steps[j] = bits[j] = 0, factors[j] = float(j < p.m);
    for (int i = threadIdx.x; i < p.n; i += blockDim.x) drops[i] = p.limited ? exp2f(double(lowest[i] - p.limit) * rate) : 0;
  }

  // Each row spreads its unit. With COOLS, each weight then becomes the square of its part of that unit.
  // Lanes beyond the last run read that run again, under factors of 0.
  template <int LANES, bool COOLS>
  __device__ __forceinline__ void spread_rows() {
    constexpr int ROWS = CHUNKS > 2 ? 2 : 4, TEAMS = 32 / LANES;
    const int lane = threadIdx.x % LANES, runs = width() / 8;
    Run factor[CHUNKS] = {}, share[CHUNKS] = {}, *own[CHUNKS];
#pragma unroll
    for (int c = 0; c < CHUNKS; c++) {
      if (c * LANES + lane < runs) factor[c] = reinterpret_cast<const Run *>(factors)[c * LANES + lane];
      own[c] = reinterpret_cast<Run *>(weights) + min(c * LANES + lane, runs - 1);
    }
    for (int of_warp = threadIdx.x / 32 * TEAMS * ROWS; of_warp < p.n; of_warp += blockDim.x / LANES * ROWS) {
      const int first = of_warp + threadIdx.x % 32 / LANES;
      Run weight[ROWS][CHUNKS];
      float sums[ROWS], drop[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int i = min(first + r * TEAMS, p.n - 1);
        TwoBfloats sum{};
#pragma unroll
        for (int c = 0; c < CHUNKS; c++) {
          weight[r][c] = own[c][i * runs];
#pragma unroll
          for (int k = 0; k < 4; k++) sum = multiply_add(weight[r][c].pairs[k], factor[c].pairs[k], sum);
        }
        drop[r] = drops[i], sums[r] = sum.first() + sum.second();
      }
#pragma unroll
      for (int apart = 1; apart < LANES; apart *= 2) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) sums[r] += __shfl_xor_sync(WHOLE_WARP, sums[r], apart);
      }
      if (COOLS) __syncwarp();  // this warp's rows have been read, also by its spare lanes
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int i = first + r * TEAMS;
        const float inverse = i < p.n ? __fdividef(1, sums[r] + drop[r] + LEAST_SUM) : 0;
        const TwoBfloats part{inverse, inverse};
#pragma unroll
        for (int c = 0; c < CHUNKS; c++) {
#pragma unroll
          for (int k = 0; k < 4; k++) {
            TwoBfloats &pair = weight[r][c].pairs[k];
            share[c].pairs[k] = multiply_add(pair, part, share[c].pairs[k]);
            if (COOLS) pair = pair * factor[c].pairs[k] * part, pair = pair * pair;
          }
          if (COOLS && i < p.n && c * LANES + lane < runs) own[c][i * runs] = weight[r][c];
        }
        if (COOLS && i < p.n && lane == 0) drops[i] = (drop[r] * part.first()) * (drop[r] * part.first());
      }
    }
#pragma unroll
    for (int c = 0; c < CHUNKS; c++) reinterpret_cast<Run *>(shares)[(threadIdx.x - lane) * CHUNKS + c * LANES + lane] = share[c];
  }

  // `rate` is that of the sweep just made. The block needs a multiple of 8 teams.
  template <int LANES>
  __device__ __forceinline__ void move_prices(float rate, float momentum, bool has_cooled) {
    constexpr int APART = 8 * CHUNKS * LANES;
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
      float share = 0;
#pragma unroll 1
      for (int at = j; at < blockDim.x * 8 * CHUNKS; at += 8 * APART) {
#pragma unroll
        for (int k = 0; k < 8; k++) share += shares[at + k * APART];
      }
      const float factor = factors[j];
      float step = momentum * steps[j] - __fdividef(OVER_RELAXATION * __log2f(share * factor + LEAST_SHARE), rate);
      // A column that may be left over needs no share, and has the dual 0 then.
      if (p.has_spares()) step = min(step, -prices[j]);
      prices[j] += steps[j] = step;
      // Cooling has put the rounded factor into the weights, so what rounding left out is still owed.
      bits[j] = has_cooled ? 2 * (bits[j] - __log2f(factor) + rate * step) : bits[j] + rate * step;
      factors[j] = exp2f(max(min(bits[j], MOST_BITS), -MOST_BITS));
    }
  }

  // Takes the fewest lanes that hold a row, from LANES on.
  template <int LANES>
  __device__ __forceinline__ void anneal(float rate, Schedule schedule) {
    if constexpr (LANES < 32)
      if (8 * CHUNKS * LANES < p.m) return anneal<2 * LANES>(rate, schedule);
    for (; schedule.coolings >= 0; schedule.coolings--, rate *= 2) {
#pragma unroll 1
      for (int sweep = 1; sweep <= schedule.sweeps_each; sweep++) {
        const bool cools = schedule.coolings && sweep == schedule.sweeps_each;
        __syncthreads();  // the factors and the weights are complete, and the shares have been read
        if (cools) spread_rows<LANES, true>();
        else spread_rows<LANES, false>();
        __syncthreads();  // the shares are complete, and the factors have been read
        move_prices<LANES>(rate, schedule.momentum, cools);
      }
    }
  }

  // Replaces v. The caller's barrier must follow.
  __device__ __forceinline__ void find_duals(Schedule schedule) {
    reduce_columns();
    const double unit = typical_cost();
    if (unit == 0) return;
    const float rate = LOG2_E * p.n / COLDEST / (1 << schedule.coolings);
    weigh_pairs(rate / unit);
    anneal<(CHUNKS > 2 ? 16 : 4)>(rate, schedule);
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
