// The certificate that cpu.py explains. It takes nothing from the solver but its answer.
//
// In `check_rows` a block of 256 threads owns a tile of z of one (model, age): it recomputes their
// continuations in one pass over the next age, and then a thread owns a state. The block size is fixed,
// and with it the order of every sum. In `judge` a warp owns a model.
//
// value and policy are (model, age, income, asset); findings is (model, age, z).
// The continuations lie in shared memory, 8 bytes an asset and z, or else in `scratch`.
#include "../problem/household.cuh"

constexpr int BLOCK = FROM_PYTHON(lifecycle.verify.cuda._BLOCK), WARPS = BLOCK / 32;
constexpr double TOLERANCE = FROM_PYTHON(lifecycle.verify.tolerances.TOLERANCE);
constexpr double SMALLEST = FROM_PYTHON(lifecycle.verify.tolerances.SMALLEST);
constexpr double ROUNDING = FROM_PYTHON(lifecycle.verify.tolerances.ROUNDING);
constexpr double RESOLUTION = FROM_PYTHON(lifecycle.verify.tolerances.RESOLUTION);

// Each field but the first may also cover the other rows of the tile.
struct Finding {
  double regret;        // summed over the states of one z: by how much a neighbouring choice beats the policy's
  double mismatch;      // the largest |V - f(i, policy)|; infinite for a malformed answer
  double scale;         // the largest finite |V|
  double out_of_range;  // 1 if a value overflows or underflows, or rounding hides the differences between choices
};

__device__ __forceinline__ double across(double x, int apart) { return __shfl_xor_sync(WHOLE_WARP, x, apart); }

__device__ __forceinline__ double larger(double x, double y) { return y > x ? y : x; }

__device__ __forceinline__ double noise(double u, double value) { return ROUNDING * (fabs(u) + fabs(value - u)); }

template <class Utility>
struct Checker {
  Utility utility;
  const Household &h;
  const double *__restrict__ unit_grid, *__restrict__ value;
  const int *__restrict__ policy;
  const double *future;
  double income;
  int first, last;

  // Whether the curvature of u, over RESOLUTION of the grid from c, is within rounding. Linear u has true ties.
  __device__ __forceinline__ bool is_flat(double c, double u, double own) const {
    const double distance = RESOLUTION * h.a_span, curvature = h.sigma == 1 ? 1 : h.sigma * fabs((1 - h.sigma) * u);
    return h.sigma != 0 && curvature * distance * distance <= noise(u, own) * c * c;
  }

  // Whether a choice at least two nodes and RESOLUTION away is as good as state i's, to within rounding.
  __device__ __forceinline__ bool ties_far_away(int i) const {
    const int chosen = policy[i];
    leave_if_overdue();
    if (chosen < first || chosen > last) return false;
    const double cash = cash_on_hand(h, assets(h, unit_grid[i]), income), c = cash - assets(h, unit_grid[chosen]);
    const double u = c > 0 ? utility(c) : -INF, own = u + future[chosen];
    if (!(fabs(own) < INF) || !is_flat(c, u, own)) return false;
#pragma unroll 1
    for (int side = -2; side <= 2; side += 4) {
      int j = chosen + side;
      while (first <= j && j <= last && fabs(unit_grid[j] - unit_grid[chosen]) < RESOLUTION) j += j - chosen;
      if (j < first || j > last) continue;
      const double other = cash - assets(h, unit_grid[j]);
      if (other > 0 && fabs(utility(other) + future[j] - own) <= noise(u, own)) return true;
    }
    return false;
  }

  // Compares state i's choice with rivals from its neighbours' range: those at offset, offset + step, ...
  __device__ __forceinline__ void check(int i, int offset, int step, Finding &found, bool &any_flat) const {
    leave_if_overdue();
    const int chosen = policy[i];
    const int low = max(i > 0 ? policy[i - 1] : first, first), high = i < last ? policy[i + 1] : last;
    const double v = value[i], cash = cash_on_hand(h, assets(h, unit_grid[i]), income);
    const bool feasible = chosen != -1;
    if (chosen > high || high > last || (feasible ? chosen < low : v != -INF)) {
      found.mismatch = INF;
      return;
    }
    bool has_choice = false;
    const auto f = [&](int j) {
      const double c = cash - assets(h, unit_grid[j]), later = future[j];
      has_choice |= c > 0 && later > -INF;
      return c > 0 ? utility(c) + later : -INF;
    };
    double own = -INF;
    if (feasible) {
      const double c = cash - assets(h, unit_grid[chosen]), u = c > 0 ? utility(c) : -INF;
      has_choice = c > 0 && future[chosen] > -INF, own = c > 0 ? u + future[chosen] : -INF;
      any_flat |= fabs(own) < INF && is_flat(c, u, own);
    }
    double best = own;
#pragma unroll 1
    for (int j = low + offset; j <= high - feasible; j += step) {
      leave_if_overdue(j - low, step);
      best = larger(best, f(j + (feasible && j >= chosen)));
    }

    const double size = fabs(feasible ? own : best), gap = fabs(v - own);
    if (has_choice && (feasible ? own > -INF : best == -INF) && (size == INF || (size < SMALLEST && h.sigma != 1))) {
      found.out_of_range = 1;
    } else if (feasible) {
      // A power utility has one sign, so nothing cancels, and each state must be right to its own size.
      const bool wrong = !(gap < INF) || (h.sigma != 1 && larger(gap, best - own) > TOLERANCE * size);
      found.regret += wrong ? 0 : best - own;
      found.mismatch = larger(found.mismatch, wrong ? INF : gap);
      found.scale = larger(found.scale, wrong ? 0 : fabs(v));
    } else if (has_choice) {
      found.mismatch = INF;
    }
  }
};

// The survivors' part of W for a tile of z. Only a chain with zeros needs the test that keeps 0 * -inf out of the sums.
// Returns whether discounting overflowed.
template <int TILE, bool HAS_ZEROS>
__device__ __forceinline__ bool continuations(const double *__restrict__ next, const double *chances, double discount,
                                              int terms, int n_assets, double *future) {
  bool overflows = false;
  for (int j = threadIdx.x; j < n_assets; j += BLOCK) {
    leave_if_overdue();
    double sums[TILE] = {};
#pragma unroll 5
    for (int k = 0; k < terms; k++) {
      const double v = next[int64(k) * n_assets + j];
#pragma unroll
      for (int t = 0; t < TILE; t++)
        if (!HAS_ZEROS || chances[k * TILE + t] != 0) sums[t] = fma(chances[k * TILE + t], v, sums[t]);
    }
#pragma unroll
    for (int t = 0; t < TILE; t++) {
      future[t * n_assets + j] = discount * sums[t];
      overflows |= fabs(sums[t]) < INF && fabs(discount * sums[t]) == INF;
    }
  }
  return overflows;
}

// Adds the bequest's part. A thread has the same assets as in `continuations`. Returns whether it overflowed.
template <int TILE, class Utility>
__device__ __forceinline__ bool add_bequests(const Household &h, const double *__restrict__ unit_grid, double weight,
                                             Utility utility, int n_assets, double *future) {
  bool overflows = false;
  for (int j = threadIdx.x; j < n_assets; j += BLOCK) {
    leave_if_overdue();
    const double a = assets(h, unit_grid[j]), left = h.beta * (weight * bequest_utility(h, a, utility));
    overflows |= a + h.bequest_shift > 0 && fabs(left) == INF;
#pragma unroll
    for (int t = 0; t < TILE; t++) future[t * n_assets + j] += left;
  }
  return overflows;
}

template <int TILE, bool STAGED>
__global__ void __launch_bounds__(BLOCK, 4)
    check_rows(const Batch batch, const double *__restrict__ value, const int *__restrict__ policy,
               Finding *findings, double *scratch, int64 first_task) {
  WATCH_BLOCK();
  extern __shared__ double chances[];  // (income tomorrow, TILE), and the staged continuations after it
  __shared__ double regrets[TILE][WARPS];
  __shared__ Finding of_warps[WARPS];
  const int n_persistent = batch.n_persistent, n_income = batch.n_income, n_assets = batch.n_assets;
  double *future = STAGED ? chances + n_income * TILE : scratch + int64(blockIdx.x) * TILE * n_assets;
  const int tiles = (n_persistent + TILE - 1) / TILE, n_shocks = n_income / n_persistent;
  const int64 task = first_task + blockIdx.x, slab = task / tiles;
  const int z0 = task % tiles * TILE, rows = min(TILE, n_persistent - z0);
  const Household h = batch.households[slab / batch.n_ages];
  const Age now = batch.ages[slab];
  const double *unit_grid = batch.unit_grid(h);

  bool has_zeros = false;
  for (int at = threadIdx.x; at < n_income * TILE; at += BLOCK) {
    chances[at] = batch.chances(now)[(z0 + min(at % TILE, rows - 1)) * n_income + at / TILE];
    has_zeros |= chances[at] == 0;
  }
  const double *next = value + (slab + 1) * n_income * n_assets, discount = h.beta * now.survival;
  const int terms = now.survival == 0 || h.beta == 0 ? 0 : n_income;
  bool overflows = __syncthreads_or(has_zeros)  // which also completes chances
                       ? continuations<TILE, true>(next, chances, discount, terms, n_assets, future)
                       : continuations<TILE, false>(next, chances, discount, terms, n_assets, future);
  if (h.beta != 0 && now.bequest_weight != 0)
    with_utility(h.sigma, [&](auto utility) {
      overflows |= add_bequests<TILE>(h, unit_grid, now.bequest_weight, utility, n_assets, future);
    });
  __syncthreads();  // future is complete

  Finding found{};
  found.out_of_range = overflows;
  with_utility(h.sigma, [&](auto utility) {
    for (int t = 0; t < rows; t++) {
      found.regret = 0;
#pragma unroll 1
      for (int k = (z0 + t) * n_shocks; k < (z0 + t + 1) * n_shocks; k++) {
        const int64 offset = (slab * n_income + k) * n_assets;
        const Checker<decltype(utility)> row{utility, h, unit_grid, value + offset, policy + offset,
                                             future + t * n_assets, batch.income(now, k), now.first_choice,
                                             n_assets - 1};
        bool any_flat = false;
        for (int i = 1 + threadIdx.x; i < row.last; i += BLOCK) row.check(i, 0, 1, found, any_flat);
        // The end states have rivals out to the grid's ends, so half of the block shares each.
        row.check(threadIdx.x < BLOCK / 2 ? row.last : 0, threadIdx.x % (BLOCK / 2), BLOCK / 2, found, any_flat);
        // Rare, so it has a loop of its own, over the same states: first the thread's end state.
        if (any_flat && found.mismatch < INF) {
#pragma unroll 1
          for (int i = 1 + int(threadIdx.x) - BLOCK; i < row.last; i += BLOCK)
            if (row.ties_far_away(i > 0 ? i : threadIdx.x < BLOCK / 2 ? row.last : 0)) found.out_of_range = 1;
        }
      }
      if (__any_sync(WHOLE_WARP, found.regret != 0))
        for (int apart = 16; apart; apart /= 2) found.regret += across(found.regret, apart);
      if (threadIdx.x % 32 == 0) regrets[t][threadIdx.x / 32] = found.regret;
    }
  });
  for (int apart = 16; apart; apart /= 2) {
    found.mismatch = larger(found.mismatch, across(found.mismatch, apart));
    found.scale = larger(found.scale, across(found.scale, apart));
  }
  found.out_of_range = __any_sync(WHOLE_WARP, found.out_of_range != 0);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = found;
  __syncthreads();  // every warp's findings are in regrets and of_warps
  if (threadIdx.x < rows) {
    found.regret = 0;
    for (int warp = 0; warp < WARPS; warp++) {
      found.regret += regrets[threadIdx.x][warp];
      found.mismatch = larger(found.mismatch, of_warps[warp].mismatch);
      found.scale = larger(found.scale, of_warps[warp].scale);
      found.out_of_range = larger(found.out_of_range, of_warps[warp].out_of_range);
    }
    findings[slab * n_persistent + z0 + threadIdx.x] = found;
  }
}

// As a share of scale; a NaN counts as infinite, since fmax would drop it.
__device__ double relative(double gap, double scale) { return gap == 0 ? 0 : gap / scale < INF ? gap / scale : INF; }

// How far welfare is from the mean value at birth, and the chances from summing to 1. Lane 0 has the answer.
__device__ double birth_gap(const Batch &batch, const Household &h, const double *first_age, double welfare) {
  const int n_income = batch.n_income;
  double mass = 0, mean = 0, size = 0, leak = 0;
  for (int z = threadIdx.x; z < batch.n_persistent; z += 32) {
    double row_mass = 0;
    for (int k = 0; k < n_income; k++) row_mass += batch.transition[(h.chain * batch.n_persistent + z) * n_income + k];
    leak = fmax(leak, relative(fabs(row_mass - 1), 1));
  }
  for (int k = threadIdx.x; k < n_income; k += 32) {
    for (int side = 0; side < 2; side++) {
      const double weight = batch.stationary[h.chain * n_income + k] * (side ? h.birth_share : 1 - h.birth_share);
      if (weight == 0) continue;
      const double v = first_age[int64(k) * batch.n_assets + h.birth_asset + side];
      mass += weight, mean += weight * v, size += weight * fabs(v);
    }
  }
  for (int apart = 16; apart; apart /= 2) {
    mass += across(mass, apart), mean += across(mean, apart), size += across(size, apart);
    leak = fmax(leak, across(leak, apart));
  }
  return fmax(fmax(leak, relative(fabs(mass - 1), 1)), mean == welfare ? 0 : relative(fabs(mean - welfare), size));
}

__global__ void judge(const Batch batch, const double *__restrict__ value, const double *__restrict__ welfare,
                      const Finding *__restrict__ findings, signed char *verdict, double *error_bound) {
  const int64 model = blockIdx.x;
  const int n_ages = batch.n_ages, n_persistent = batch.n_persistent;
  const double *first_age = value + model * n_ages * batch.n_income * batch.n_assets;
  double bound = birth_gap(batch, batch.households[model], first_age, welfare[model]);
  // A fault spoils all earlier ages, so the latest one says whether range or the answer is to blame.
  double last_overflow = -1, last_wrong = 0;
  for (int age = threadIdx.x; age < n_ages; age += 32) {
    double regret = 0, mismatch = 0, scale = 0;
    for (int z = 0; z < n_persistent; z++) {
      const Finding found = findings[(model * n_ages + age) * n_persistent + z];
      regret = fmax(regret, found.regret), mismatch = fmax(mismatch, found.mismatch);
      scale = fmax(scale, found.scale);
      if (found.out_of_range != 0) last_overflow = age;
    }
    const double gap = relative(regret + mismatch, scale);
    bound = fmax(bound, gap);
    if (gap >= TOLERANCE) last_wrong = age;
  }
  for (int apart = 16; apart; apart /= 2) {
    bound = fmax(bound, across(bound, apart)), last_wrong = fmax(last_wrong, across(last_wrong, apart));
    last_overflow = fmax(last_overflow, across(last_overflow, apart));
  }
  if (threadIdx.x == 0) {
    const bool out_of_range = last_overflow >= last_wrong;
    verdict[model] = out_of_range ? UNCHECKED : bound < TOLERANCE ? PROVED : FAILED;
    error_bound[model] = out_of_range ? __longlong_as_double(0x7ff8000000000000LL) : bound;
  }
}
