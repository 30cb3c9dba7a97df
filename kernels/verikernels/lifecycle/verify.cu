// The certificate that verify_cpu.py explains. It takes nothing from the solver but its answer.
//
// In `check_rows` a block of 256 threads owns a tile of incomes of one (model, age): it recomputes their
// continuations in one pass over the next age, and then a thread owns a state. The block size is fixed,
// and with it the order of every sum. In `judge` a warp owns a model.
//
// value and policy are (model, age, income, asset); findings is (model, age, income).
// The continuations lie in shared memory, 8 bytes an asset and income, or else in `scratch`.
#include "household.cuh"

constexpr int BLOCK = 256, WARPS = BLOCK / 32;
constexpr double TOLERANCE = 1e-10, SMALLEST = 1e-290;

struct Finding {
  double regret;    // summed over states: by how much a neighbouring choice beats the policy's
  double mismatch;  // the largest |V - f(i, policy)|; infinite for a malformed answer
  double scale;     // the largest finite |V|
  double out_of_range;  // 1 if a value overflows or underflows

  __device__ void add(const Finding &other) {
    regret += other.regret, mismatch = fmax(mismatch, other.mismatch);
    scale = fmax(scale, other.scale), out_of_range = fmax(out_of_range, other.out_of_range);
  }
};

__device__ __forceinline__ double across(double x, int apart) { return __shfl_xor_sync(WHOLE_WARP, x, apart); }

template <class Utility>
__device__ __forceinline__ void check_state(Utility utility, const Household &h, const double *unit_grid,
                                            const double *future, const int *policy, double level, double v,
                                            int i, int first, int last, Finding &found) {
  const int chosen = policy[i];
  const int low = max(i > 0 ? policy[i - 1] : first, first), high = i < last ? policy[i + 1] : last;
  const bool feasible = chosen != -1;
  if (chosen > high || high > last || (feasible ? chosen < low : v != -INF)) {
    found.mismatch = INF;
    return;
  }
  const double cash = cash_on_hand(h, assets(h, __ldg(unit_grid + i)), level);
  double own = -INF, best = -INF;
  bool has_choice = false;
#pragma unroll 1
  for (int j = low; j <= high; j++) {
    const double c = cash - assets(h, __ldg(unit_grid + j)), later = future[j];
    if (!(c > 0)) break;
    const double f = utility(c) + later;
    has_choice |= later > -INF;
    if (f > best) best = f;
    if (j == chosen) own = f;
  }
  const double size = fabs(best);
  if (has_choice && (size == INF || (size < SMALLEST && h.sigma != 1))) {
    found.out_of_range = 1;
  } else if (feasible) {
    const double gap = fabs(v - own);
    // A power utility has one sign, so nothing cancels, and each value must be right to its own size.
    if (!(gap < INF) || (h.sigma != 1 && gap > TOLERANCE * size)) found.mismatch = INF;
    else found.add({best - own, gap, fabs(v), 0});
  } else if (has_choice) {
    found.mismatch = INF;
  }
}

template <int TILE, bool STAGED>
__global__ void __launch_bounds__(BLOCK)
    check_rows(const Household *__restrict__ households, const double *__restrict__ unit_grid,
               const double *__restrict__ levels, const double *__restrict__ transition,
               const double *__restrict__ value, const int *__restrict__ policy, Finding *findings,
               double *scratch, int64 first_task, int n_ages, int n_income, int n_assets) {
  extern __shared__ double chances[];  // (income tomorrow, TILE), and the staged continuations after it
  __shared__ Finding of_warps[TILE][WARPS];
  double *future = STAGED ? chances + n_income * TILE : scratch + int64(blockIdx.x) * TILE * n_assets;
  const int tiles = (n_income + TILE - 1) / TILE;
  const int64 task = first_task + blockIdx.x, slab = task / tiles;
  const int z0 = task % tiles * TILE, rows = min(TILE, n_income - z0);
  const bool last_age = slab % n_ages == n_ages - 1;
  const Household h = households[slab / n_ages];

  for (int at = threadIdx.x; at < n_income * TILE; at += BLOCK)
    chances[at] = at % TILE < rows ? transition[(h.chain * n_income + z0 + at % TILE) * n_income + at / TILE] : 0;
  __syncthreads();  // chances is complete
  const int terms = last_age || h.beta == 0 ? 0 : n_income;
  for (int j = threadIdx.x; j < n_assets; j += BLOCK) {
    const double *next = value + (slab + 1) * n_income * n_assets + j;
    double sums[TILE] = {};
#pragma unroll 8
    for (int k = 0; k < terms; k++) {
      const double v = next[int64(k) * n_assets];
#pragma unroll
      for (int t = 0; t < TILE; t++)
        if (chances[k * TILE + t] != 0) sums[t] += chances[k * TILE + t] * v;
    }
#pragma unroll
    for (int t = 0; t < TILE; t++) future[t * n_assets + j] = h.beta * sums[t];
  }
  __syncthreads();  // future is complete

  with_utility(h.sigma, [&](auto utility) {
    for (int t = 0; t < rows; t++) {
      const int64 offset = (slab * n_income + z0 + t) * n_assets;
      const double level = levels[h.chain * n_income + z0 + t];
      Finding found{};
      for (int i = threadIdx.x; i < n_assets; i += BLOCK)
        check_state(utility, h, unit_grid, future + t * n_assets, policy + offset, level, value[offset + i], i,
                    last_age ? h.first_solvent : 0, n_assets - 1, found);
      for (int apart = 16; apart; apart /= 2)
        found.add({across(found.regret, apart), across(found.mismatch, apart), across(found.scale, apart),
                   across(found.out_of_range, apart)});
      if (threadIdx.x % 32 == 0) of_warps[t][threadIdx.x / 32] = found;
    }
  });
  __syncthreads();  // every warp's findings are in of_warps
  if (threadIdx.x < rows) {
    Finding found{};
    for (int warp = 0; warp < WARPS; warp++) found.add(of_warps[threadIdx.x][warp]);
    findings[slab * n_income + z0 + threadIdx.x] = found;
  }
}

// As a share of scale; a NaN counts as infinite, since fmax would drop it.
__device__ double relative(double gap, double scale) { return gap == 0 ? 0 : gap / scale < INF ? gap / scale : INF; }

// How far welfare is from the mean value at birth, and the chances from summing to 1. Lane 0 has the answer.
__device__ double birth_gap(const Household &h, const double *transition, const double *stationary,
                            const double *first_age, double welfare, int n_income, int n_assets) {
  double mass = 0, mean = 0, size = 0, leak = 0;
  for (int z = threadIdx.x; z < n_income; z += 32) {
    double row_mass = 0;
    for (int k = 0; k < n_income; k++) row_mass += transition[z * n_income + k];
    leak = fmax(leak, relative(fabs(row_mass - 1), 1));
    for (int side = 0; side < 2; side++) {
      const double weight = stationary[z] * (side ? h.birth_share : 1 - h.birth_share);
      if (weight == 0) continue;
      const double v = first_age[int64(z) * n_assets + h.birth_asset + side];
      mass += weight, mean += weight * v, size += weight * fabs(v);
    }
  }
  for (int apart = 16; apart; apart /= 2) {
    mass += across(mass, apart), mean += across(mean, apart), size += across(size, apart);
    leak = fmax(leak, across(leak, apart));
  }
  return fmax(fmax(leak, relative(fabs(mass - 1), 1)), mean == welfare ? 0 : relative(fabs(mean - welfare), size));
}

__global__ void judge(const Household *__restrict__ households, const double *__restrict__ transition,
                      const double *__restrict__ stationary, const double *__restrict__ value,
                      const double *__restrict__ welfare, const Finding *__restrict__ findings,
                      signed char *verdict, double *error_bound, int n_ages, int n_income, int n_assets) {
  const int64 model = blockIdx.x;
  const Household h = households[model];
  double bound = birth_gap(h, transition + h.chain * n_income * n_income, stationary + h.chain * n_income,
                           value + model * n_ages * n_income * n_assets, welfare[model], n_income, n_assets);
  // A fault spoils all earlier ages, so the latest one says whether range or the answer is to blame.
  double last_overflow = -1, last_wrong = 0;
  for (int age = threadIdx.x; age < n_ages; age += 32) {
    double gap = 0, scale = 0;
    for (int z = 0; z < n_income; z++) {
      const Finding found = findings[(model * n_ages + age) * n_income + z];
      gap = fmax(gap, found.regret + found.mismatch), scale = fmax(scale, found.scale);
      if (found.out_of_range != 0) last_overflow = age;
    }
    bound = fmax(bound, relative(gap, scale));
    if (relative(gap, scale) >= TOLERANCE) last_wrong = age;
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
