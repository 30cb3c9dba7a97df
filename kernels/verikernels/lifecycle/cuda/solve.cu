// Backward induction by divide and conquer (Gordon and Qiu, 2018). An age is two launches.
//
// `expect` makes the continuation W(a', z): a thread owns one a' for a tile of z. `search` uses
// that the policy rises with assets, whatever W is. It solves the richest and the poorest state, then
// the states at halving strides, each between the choices of its two solved neighbours. A block owns one
// (model, income) row, and a group of its threads a state. The ranges do not depend on the launch shape, and
// ties go to the lowest choice, so neither do the results.
//
// value and policy are (model, age, income, asset); future is (model, z, asset).
// Limits: 2^24 assets. A row is staged in shared memory, 12 bytes an asset, where it fits.
#include "../problem/household.cuh"

constexpr int INCOME_TILE = FROM_PYTHON(lifecycle.cuda.solve._INCOME_TILE);

// The utility of each bequest, (model, asset), which is the same at all ages. A thread owns one.
__global__ void value_bequests(const Batch batch, double *bequests, int64 size) {
  const int64 at = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= size) return;
  const Household h = batch.households[at / batch.n_assets];
  const double a = assets(h, batch.unit_grid(h)[at % batch.n_assets]);
  with_utility(h.sigma, [&](auto utility) { bequests[at] = bequest_utility(h, a, utility); });
}

// A term of zero weight is absent, even where its value is -inf.
__global__ void expect(const Batch batch, const double *__restrict__ value, const double *__restrict__ bequests,
                       double *__restrict__ future, int age) {
  extern __shared__ double chances[];  // (income tomorrow, INCOME_TILE)
  const int n_persistent = batch.n_persistent, n_income = batch.n_income, n_assets = batch.n_assets;
  const int tiles = (n_persistent + INCOME_TILE - 1) / INCOME_TILE;
  const int spans = (n_assets + blockDim.x - 1) / blockDim.x;
  const int z0 = blockIdx.x % tiles * INCOME_TILE, j = blockIdx.x / tiles % spans * blockDim.x + threadIdx.x;
  const int64 model = blockIdx.x / tiles / spans, slab = model * batch.n_ages + age;
  const double beta = batch.households[model].beta;
  const Age now = batch.ages[slab];
  const int terms = beta != 0 && now.survival != 0 ? n_income : 0;
  const double *matrix = batch.chances(now);
  for (int at = threadIdx.x; at < terms * INCOME_TILE; at += blockDim.x) {
    const int z = z0 + at % INCOME_TILE;
    chances[at] = z < n_persistent ? matrix[z * n_income + at / INCOME_TILE] : 0;
  }
  __syncthreads();  // chances is complete
  if (j >= n_assets) return;

  const double *next = value + (slab + 1) * n_income * n_assets + j;
  double sums[INCOME_TILE] = {};
#pragma unroll 4
  for (int k = 0; k < terms; k++) {
    const double v = __ldg(next + int64(k) * n_assets);
#pragma unroll
    for (int t = 0; t < INCOME_TILE; t++) {
      const double chance = chances[k * INCOME_TILE + t];
      if (chance != 0) sums[t] += chance * v;
    }
  }
  const double left = beta != 0 && now.bequest_weight != 0 ? now.bequest_weight * bequests[model * n_assets + j] : 0;
#pragma unroll
  for (int t = 0; t < INCOME_TILE; t++)
    if (z0 + t < n_persistent)
      future[(model * n_persistent + z0 + t) * n_assets + j] = beta * (now.survival * sums[t] + left);
}

struct Choice {
  double value;
  int index;  // -1 while nothing feasible is known
  __device__ void offer(double v, int j) {
    if (v > value || (v == value && j < index)) value = v, index = j;
  }
};

// The best choice of an aligned group of `lanes` lanes. The whole warp calls this.
__device__ __forceinline__ Choice best_of_lanes(Choice best, int lanes) {
  for (int apart = lanes / 2; apart; apart /= 2)
    best.offer(__shfl_xor_sync(WHOLE_WARP, best.value, apart), __shfl_xor_sync(WHOLE_WARP, best.index, apart));
  return best;
}

// The same for a group that may span warps, in which case the whole block calls this.
__device__ __forceinline__ Choice best_of_group(Choice best, int lanes, Choice *of_warps) {
  best = best_of_lanes(best, min(lanes, 32));
  if (lanes <= 32) return best;
  const int warp = threadIdx.x / 32, warps = lanes / 32;
  if (threadIdx.x % 32 == 0) of_warps[warp] = best;
  __syncthreads();  // every warp's choice is in of_warps
  return best_of_lanes(of_warps[(warp & -warps) + (threadIdx.x & (warps - 1))], warps);
}

template <class Utility>
struct Row {
  Utility utility;
  const Household &household;
  const double *__restrict__ unit_grid;
  const double *future;
  double income;

  // The best of choices low, low + step, ... up to high, in state i.
  __device__ __forceinline__ Choice scan(int i, int low, int high, int step) const {
    leave_if_overdue();
    const double cash = cash_on_hand(household, assets(household, __ldg(unit_grid + i)), income);
    Choice best{-INF, -1};
#pragma unroll 1
    for (int j = low; j <= high; j += step) {
      leave_if_overdue(j - low, step);
      const double c = cash - assets(household, __ldg(unit_grid + j));
      if (!(c > 0)) break;
      const double v = utility(c) + future[j];
      if (v > best.value) best = {v, j};
    }
    return best;
  }
};

template <class Utility>
__device__ __forceinline__ void divide(const Row<Utility> &row, int first, int last, double *value, int *policy,
                                       Choice (*of_warps)[32]) {
  const int step = blockDim.x, start = first + threadIdx.x;
  const Choice richest = best_of_group(row.scan(last, start, last, step), step, of_warps[0]);
  const Choice poorest = best_of_group(row.scan(0, start, richest.index, step), step, of_warps[1]);
  if (threadIdx.x == 0) {
    value[last] = richest.value, policy[last] = richest.index;
    value[0] = poorest.value, policy[0] = poorest.index;
  }
  for (int shift = 31 - __clz(last - 1); shift >= 0; shift--) {
    __syncthreads();  // the policy is known at all coarser strides, and of_warps is free
    const int stride = 1 << shift, states = (((last - 1) >> shift) + 1) / 2;
    const int lane_bits = max(0, __clz(states - 1) - __clz(blockDim.x - 1));
    const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
    for (int base = 0; base < states << lane_bits; base += blockDim.x) {
      const int i = (2 * ((base + threadIdx.x) >> lane_bits) + 1) * stride;
      Choice best{-INF, -1};
      if (i < last) best = row.scan(i, max(policy[i - stride], first) + lane, policy[min(i + stride, last)], lanes);
      best = best_of_group(best, lanes, of_warps[0]);
      if (i < last && lane == 0) value[i] = best.value, policy[i] = best.index;
    }
  }
}

// The block size is a power of two, from 32 to 1024. If STAGED, a null `future` stands for zeros.
template <bool STAGED>
__global__ void __launch_bounds__(1024)
    search(const Batch batch, const double *__restrict__ future, double *value, int *policy, int age) {
  WATCH_BLOCK();
  extern __shared__ double staged_future[];
  __shared__ Choice of_warps[2][32];
  const int n_income = batch.n_income, n_assets = batch.n_assets, k = blockIdx.x % n_income;
  const int64 model = blockIdx.x / n_income, slab = model * batch.n_ages + age;
  const Household household = batch.households[model];
  const Age now = batch.ages[slab];
  const double income = batch.income(now, k);
  const int64 offset = (slab * n_income + k) * n_assets;
  const double *row_future = future + int64(blockIdx.x / (n_income / batch.n_persistent)) * n_assets;
  int *row_policy = policy + offset;
  if (STAGED) {
    for (int j = threadIdx.x; j < n_assets; j += blockDim.x) staged_future[j] = future ? row_future[j] : 0;
    row_future = staged_future, row_policy = reinterpret_cast<int *>(staged_future + n_assets);
    __syncthreads();  // the staged continuation is complete
  }
  with_utility(household.sigma, [&](auto utility) {
    const Row<decltype(utility)> row{utility, household, batch.unit_grid(household), row_future, income};
    divide(row, now.first_choice, n_assets - 1, value + offset, row_policy, of_warps);
  });
  if (STAGED) {
    __syncthreads();  // the staged policy is complete
    for (int i = threadIdx.x; i < n_assets; i += blockDim.x) policy[offset + i] = row_policy[i];
  }
}

// A thread owns a model.
__global__ void average_at_birth(const Batch batch, const double *__restrict__ value, double *welfare,
                                 signed char *status, int n_models) {
  const int64 model = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (model >= n_models) return;
  const Household h = batch.households[model];
  double total = 0;
  for (int k = 0; k < batch.n_income; k++) {
    const double chance = batch.stationary[h.chain * batch.n_income + k];
    const double *v = value + (model * batch.n_ages * batch.n_income + k) * batch.n_assets + h.birth_asset;
    double at_birth = (1 - h.birth_share) * v[0];
    if (h.birth_share != 0) at_birth += h.birth_share * v[1];
    if (chance != 0) total += chance * at_birth;
  }
  welfare[model] = total;
  status[model] = total == -INF ? INFEASIBLE : OK;
}
