// The distribution under continuous choices, and sums over it. cpu/lottery.py has the same steps.
//
// Households that save between two nodes are split between them so that their mean is kept (Young, 2010). Every
// sum is gathered by one thread, or by a block of fixed size, in a fixed order: there are no atomics, and results
// do not depend on the batch. An age is one launch of `advance`, in which a block owns one (model, z). In `tally`
// a block owns one (model, age), and a warp a group of 32 nodes. In `find_quantiles` a thread owns one (model, age).
//
// mass is (model, age, income, asset); moved is (model, z, asset); lifts is (model, age, income); by_age is
// (model, age, asset). A state with no feasible choice passes nothing on.
#include "../../_runtime/headers/block.cuh"
#include "../problem/continuous.cuh"

constexpr int BLOCK = 128, N_TALLIES = 12, N_QUANTILES = 6;
constexpr double RARE = FROM_PYTHON(lifecycle.problem.moments.RARE);
constexpr double QUANTILE_SLACK = FROM_PYTHON(lifecycle.problem.moments.QUANTILE_SLACK);
static_assert(FROM_PYTHON(lifecycle.problem.continuous.GROUP) == 32, "a warp owns a group");

// Moves those whom the split left on an infeasible node to the first feasible one. Returns what it costs.
__device__ __forceinline__ double lift(const Household &h, const double *unit_grid, const int *policy, double *mass, int n) {
  int first = 0;
  while (first < n && policy[first] < 0) leave_if_overdue(++first);
  if (first == n) return 0;
  double cost = 0;
  for (int i = 0; i < first; i++) {
    leave_if_overdue(i);
    if (mass[i] == 0) continue;
    cost += mass[i] * (assets(h, unit_grid[first]) - assets(h, unit_grid[i]));
    mass[first] += mass[i], mass[i] = 0;
  }
  return cost;
}

// Adds to `total` what node j gets from one income's states. If their policy is sorted, only a run of them counts.
__device__ __forceinline__ double gather(const Household &h, const double *__restrict__ unit_grid,
                                         const int *__restrict__ policy, const double *__restrict__ savings,
                                         const double *mass, int n, int j, bool is_sorted, double total) {
  const int lowest = max(j - 1, 0);
  const double node = assets(h, unit_grid[j]), below = assets(h, unit_grid[lowest]);
  const double above = assets(h, unit_grid[min(j + 1, n - 1)]);
  int i = 0;
  if (is_sorted)
    for (int step = 1 << (31 - __clz(n)); step; step /= 2)
      if (i + step <= n && policy[i + step - 1] < lowest) i += step;
  for (; i < n; i++) {
    leave_if_overdue(i);
    const int chosen = policy[i];
    if (chosen > j && is_sorted) break;
    const double own = mass[i];
    if (chosen > j || chosen < lowest || own == 0) continue;
    const double from = chosen < j ? below : node, to = chosen < j ? node : above, excess = savings[i] - from;
    const double share = excess != 0 && chosen < n - 1 ? excess / (to - from) : 0;
    total += (chosen < j ? share : 1 - share) * own;
  }
  return total;
}

// The share that node j gets of those who have these savings.
__device__ __forceinline__ double share_of(const Household &h, const double *unit_grid, int n, int j, double savings) {
  const double node = assets(h, unit_grid[j]), below = assets(h, unit_grid[max(j - 1, 0)]);
  if (savings < node) return savings >= below ? (savings - below) / (node - below) : 0;
  if (j == n - 1) return savings >= node;
  const double above = assets(h, unit_grid[j + 1]);
  return savings < above ? 1 - (savings - node) / (above - node) : 0;
}

// Mixes the incomes of those who `arrive` into this age's mass, and fills `moved` with where they go next.
// At age 0, `arrive` is instead what newborns save, (model, income).
__global__ void __launch_bounds__(BLOCK)
    advance(const Batch batch, const Choices choices, const double *__restrict__ arrive, double *__restrict__ moved,
            double *mass, double *lifts, int age) {
  WATCH_BLOCK();
  const int n = batch.n_assets, n_persistent = batch.n_persistent, n_income = batch.n_income;
  const int n_shocks = n_income / n_persistent, k0 = blockIdx.x % n_persistent * n_shocks;
  const int64 model = blockIdx.x / n_persistent, slab = model * batch.n_ages + age, offset = (slab * n_income + k0) * n;
  const Household h = batch.households[model];
  const Age &before = batch.ages[slab - (age > 0)];
  const double *unit_grid = batch.unit_grid(h), *chances = batch.chances(before) + k0;
  const int *policy = choices.policy + offset;
  mass += offset, arrive += age ? model * n_persistent * n : model * n_income + k0;
  bool falls = false;
  for (int at = threadIdx.x; at < n_shocks * n; at += BLOCK) {
    leave_if_overdue();
    const int shock = at / n, j = at % n;
    double total = 0;
    if (age == 0) {
      const double share = j == h.birth_asset ? 1 - h.birth_share : j == h.birth_asset + 1 ? h.birth_share : 0;
      total = share * batch.stationary[h.chain * n_income + k0 + shock];
    } else {
      for (int z = 0; z < n_persistent; z++) total += __ldg(chances + z * n_income + shock) * arrive[int64(z) * n + j];
    }
    mass[at] = total;
    falls |= j > 0 && policy[at] < policy[at - 1];
  }
  const bool is_sorted = !__syncthreads_or(falls);  // which also completes mass
  if (threadIdx.x < n_shocks) {
    // Those who did not care about this age may really have no feasible choice in it.
    const bool cared = age == 0 || (h.beta != 0 && before.survival != 0);
    const int row = threadIdx.x * n;
    lifts[slab * n_income + k0 + threadIdx.x] = cared ? lift(h, unit_grid, policy + row, mass + row, n) : 0;
  }
  if (age + 1 == batch.n_ages) return;
  __syncthreads();  // mass is lifted
  for (int j = threadIdx.x; j < n; j += BLOCK) {
    leave_if_overdue();
    double total = 0;
    for (int shock = 0, row = 0; shock < n_shocks; shock++, row += n) {
      if (age == 0) total += share_of(h, unit_grid, n, j, arrive[shock]) * batch.stationary[h.chain * n_income + k0 + shock];
      else total = gather(h, unit_grid, policy + row, choices.savings + offset + row, mass + row, n, j, is_sorted, total);
    }
    moved[int64(blockIdx.x) * n + j] = total;
  }
}

__device__ __forceinline__ double warp_sum(double x) {
  for (int apart = 16; apart; apart /= 2) x += __shfl_xor_sync(WHOLE_WARP, x, apart);
  return x;
}

__device__ __forceinline__ double between(const double *values, double share) {
  return share == 0 ? values[0] : values[0] + share * (values[1] - values[0]);
}

// The Euler error at this share of the way from state `at` to the next, or NaN where it does not apply. The whole
// warp calls this, and a lane owns some of tomorrow's incomes.
__device__ __forceinline__ double euler_error(const Batch &batch, const Choices &choices, const Household &h,
                                              int64 slab, int z, int64 at, double share) {
  const Age &now = batch.ages[slab];
  const int n = batch.n_assets, n_income = batch.n_income;
  const double *unit_grid = batch.unit_grid(h), *spent = choices.consumption + at, nan = INF - INF;
  const double saved = between(choices.savings + at, share), c = between(spent, share);
  // Where consumption falls, the two nodes are on different branches, and nobody chooses what lies between.
  if (share != 0 && spent[1] < spent[0] * (1 - AT_LIMIT)) return nan;
  if (!(saved - now.limit > AT_LIMIT * c && saved < assets(h, unit_grid[n - 1]))) return nan;
  int j = max(choices.policy[at], 0);
  while (assets(h, unit_grid[j + 1]) <= saved) j++;
  while (j > 0 && assets(h, unit_grid[j]) > saved) j--;
  const double node = assets(h, unit_grid[j]), onward = (saved - node) / (assets(h, unit_grid[j + 1]) - node);
  double worth = 0;
  // The term after the incomes is the bequest's.
  for (int k = threadIdx.x % 32; k <= n_income; k += 32) {
    double weight = now.bequest_weight, later = saved + h.bequest_shift;
    if (k < n_income) {
      weight = now.survival * h.gross_return * batch.chances(now)[z * n_income + k];
      if (weight == 0 || own_means(h, saved, batch.income(batch.ages[slab + 1], k)) < h.cash_floor) continue;
      later = between(choices.consumption + ((slab + 1) * n_income + k) * n + j, onward);
    }
    if (weight != 0) worth += later > 0 ? weight * marginal_utility(later / c, h.sigma) : nan;
  }
  worth = h.beta * warp_sum(worth);
  const double error = worth > 0 ? fabs(1 - consumption_at(worth, h.sigma)) : nan;
  // Near a natural limit c* is very steep in savings, but the right savings still lie in the same cell.
  return error < INF ? fmin(error, (assets(h, unit_grid[j + 1]) - node) / c) : nan;
}

struct Four {
  double x[4];
};

// The columns of `tallies` are `CONTINUOUS_TALLIES` in moments.py.
__global__ void __launch_bounds__(BLOCK)
    tally(const Batch batch, const Choices choices, const double *__restrict__ mass, const double *__restrict__ lifts,
          double *by_age, double *tallies) {
  WATCH_BLOCK();
  const int64 slab = blockIdx.x;
  const int n = batch.n_assets, n_income = batch.n_income, n_shocks = n_income / batch.n_persistent;
  const int lane = threadIdx.x % 32;
  const Household &h = batch.households[slab / batch.n_ages];
  const Age &now = batch.ages[slab];
  const double *unit_grid = batch.unit_grid(h);
  double held = 0, consumed = 0, earned = 0, received = 0, stranded = 0, constrained = 0;
  double interior = 0, error_sum = 0, error_max = 0, spent = 0, capped = 0, lifted = 0;
  for (int low = threadIdx.x - lane; low < n; low += BLOCK) {
    leave_if_overdue();
    const int i = low + lane, size = min(32, n - low);
    const double a = i < n ? assets(h, unit_grid[i]) : INF, base = assets(h, unit_grid[low]);
    double of_age = 0;
    for (int k = 0; k < n_income; k++) {
      const int64 at = (slab * n_income + k) * n + i;
      const double share = i < n ? mass[at] : 0;
      if (!__any_sync(WHOLE_WARP, share != 0)) continue;
      of_age += share;
      if (share != 0) {
        const int chosen = choices.policy[at];
        const double income = batch.income(now, k), c = choices.consumption[at];
        const double saved = choices.savings[at], mpc = choices.mpc[at];
        if (chosen < 0) {
          stranded += share;
        } else {
          held += share * a, consumed += share * c, earned += share * income, spent += share * mpc;
          received += share * (cash_on_hand(h, a, income) - own_means(h, a, income));
          if (saved - now.limit <= AT_LIMIT * c) constrained += share;
          if (chosen == n - 1) capped += share;
        }
      }
      const double weight = warp_sum(share);
      if (!(weight >= RARE)) continue;
      const double centre = base + warp_sum(share != 0 ? share * (a - base) : 0) / weight;
      const int node = max(__popc(__ballot_sync(WHOLE_WARP, i < n && a <= centre)) - 1, 0);
      const double left = __shfl_sync(WHOLE_WARP, a, node), right = __shfl_sync(WHOLE_WARP, a, min(node + 1, 31));
      const double part = node + 1 < size ? (centre - left) / (right - left) : 0;
      const double error = euler_error(batch, choices, h, slab, k / n_shocks, at - lane + node + (part > 1 - ON_NODE),
                                       fabs(part - 0.5) < 0.5 - ON_NODE ? part : 0);
      if (lane == 0 && error < INF) interior += weight, error_sum += weight * error, error_max = fmax(error_max, error);
    }
    if (i < n) by_age[slab * n + i] = of_age;
  }
  for (int k = threadIdx.x; k < n_income; k += BLOCK) lifted += lifts[slab * n_income + k];
  const auto add = [](Four p, Four q) { return Four{p.x[0] + q.x[0], p.x[1] + q.x[1], p.x[2] + q.x[2], p.x[3] + q.x[3]}; };
  const Four means = across_block(Four{held, consumed, earned, received}, add);
  const Four shares = across_block(Four{stranded, constrained, interior, error_sum}, add);
  Four rest = across_block(Four{0, spent, capped, lifted}, add);
  rest.x[0] = across_block(error_max, [](double p, double q) { return fmax(p, q); });
  if (threadIdx.x == 0) {
    double *row = tallies + slab * N_TALLIES;
    for (int at = 0; at < 4; at++) row[at] = means.x[at], row[4 + at] = shares.x[at], row[8 + at] = rest.x[at];
  }
}

// As `quantiles_of` in moments.py with `smooth`. `levels` rise, and quantiles is (model, age, level).
__global__ void find_quantiles(const Batch batch, const double *__restrict__ by_age, const double *__restrict__ levels,
                               double *quantiles, int64 n_slabs) {
  WATCH_BLOCK();
  const int64 slab = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (slab >= n_slabs) return;
  const Household h = batch.households[slab / batch.n_ages];
  const int n = batch.n_assets;
  const double *unit_grid = batch.unit_grid(h), *shares = by_age + slab * n;
  const auto edge_above = [&](int j) {
    const double a = assets(h, unit_grid[max(j, 0)]);
    return j < 1 || j == n - 1 ? a : (a + assets(h, unit_grid[j + 1])) / 2;
  };
  int j = 0;
  double reached = shares[0];
  for (int q = 0; q < N_QUANTILES; q++) {
    while (j < n - 1 && reached < levels[q] - QUANTILE_SLACK) reached += shares[++j], leave_if_overdue(j);
    const double low = edge_above(j - 1), high = edge_above(j);
    quantiles[slab * N_QUANTILES + q] = high - (high - low) * fmin(fmax((reached - levels[q]) / shares[j], 0.0), 1.0);
  }
}
