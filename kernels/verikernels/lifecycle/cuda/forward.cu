// The distribution of the living, carried forward through the policy, and sums over it.
//
// Every sum is gathered by one thread, or by a block of fixed size, in a fixed order: there are no atomics,
// and results do not depend on the batch. An age is two launches. The policy never falls, so the states that
// choose one a' are a run, which a thread of `move` finds by bisection and adds up. Then a thread of `mix`
// owns one a' for a tile of tomorrow's incomes. In `tally` a block owns one (model, age).
//
// mass and policy are (model, age, income, asset); moved is (model, z, asset); wanted is (model, age, z, asset).
// A state with no feasible choice passes nothing on.
#include "../../_runtime/headers/block.cuh"
#include "../problem/household.cuh"

constexpr int BLOCK = FROM_PYTHON(lifecycle.cuda.forward._TALLY_BLOCK);
constexpr int INCOME_TILE = FROM_PYTHON(lifecycle.cuda.forward._INCOME_TILE);
constexpr double RARE = FROM_PYTHON(lifecycle.problem.moments.RARE);

// Splits a thread's number into a model, a row and an asset.
struct Place {
  int64 model;
  int row, asset;
  __device__ Place(int n_rows, int n_assets) {
    const int spans = (n_assets + blockDim.x - 1) / blockDim.x;
    model = blockIdx.x / spans / n_rows, row = blockIdx.x / spans % n_rows;
    asset = blockIdx.x % spans * blockDim.x + threadIdx.x;
  }
};

__global__ void give_birth(const Batch batch, double *mass) {
  const Place at(batch.n_income, batch.n_assets);
  if (at.asset >= batch.n_assets) return;
  const Household h = batch.households[at.model];
  const double share = at.asset == h.birth_asset ? 1 - h.birth_share : at.asset == h.birth_asset + 1 ? h.birth_share : 0;
  mass[(at.model * batch.n_ages * batch.n_income + at.row) * batch.n_assets + at.asset] =
      share * batch.stationary[h.chain * batch.n_income + at.row];
}

__global__ void move(const Batch batch, const int *__restrict__ policy, const double *__restrict__ mass,
                     double *__restrict__ moved, int age) {
  WATCH_BLOCK();
  const int n_assets = batch.n_assets, n_shocks = batch.n_income / batch.n_persistent;
  const Place at(batch.n_persistent, n_assets);
  if (at.asset >= n_assets) return;
  double total = 0;
  for (int k = at.row * n_shocks; k < (at.row + 1) * n_shocks; k++) {
    const int64 offset = ((at.model * batch.n_ages + age) * batch.n_income + k) * n_assets;
    int i = 0;
    for (int step = 1 << (31 - __clz(n_assets)); step; step /= 2)
      if (i + step <= n_assets && policy[offset + i + step - 1] < at.asset) i += step;
    for (; i < n_assets && policy[offset + i] == at.asset; i++) leave_if_overdue(i), total += mass[offset + i];
  }
  moved[(at.model * batch.n_persistent + at.row) * n_assets + at.asset] = total;
}

__global__ void mix(const Batch batch, const double *__restrict__ moved, double *__restrict__ mass, int age) {
  const int n_income = batch.n_income, n_assets = batch.n_assets;
  const Place at((n_income + INCOME_TILE - 1) / INCOME_TILE, n_assets);
  if (at.asset >= n_assets) return;
  const int64 slab = at.model * batch.n_ages + age;
  const int k0 = at.row * INCOME_TILE;
  const double *chances = batch.chances(batch.ages[slab]) + k0;
  double sums[INCOME_TILE] = {};
  for (int z = 0; z < batch.n_persistent; z++) {
    const double from = moved[(at.model * batch.n_persistent + z) * n_assets + at.asset];
    if (from == 0) continue;
#pragma unroll
    for (int t = 0; t < INCOME_TILE; t++)
      if (k0 + t < n_income) sums[t] += __ldg(chances + z * n_income + t) * from;
  }
#pragma unroll
  for (int t = 0; t < INCOME_TILE; t++)
    if (k0 + t < n_income) mass[((slab + 1) * n_income + k0 + t) * n_assets + at.asset] = sums[t];
}

// The mass at each level of assets over all ages, each weighted by its survivors: (model, asset).
__global__ void pool(const Batch batch, const double *__restrict__ mass, double *pooled) {
  WATCH_BLOCK();
  const Place at(1, batch.n_assets);
  if (at.asset >= batch.n_assets) return;
  double total = 0;
  for (int64 slab = at.model * batch.n_ages; slab < (at.model + 1) * batch.n_ages; slab++) {
    leave_if_overdue();
    double of_age = 0;
#pragma unroll 4
    for (int k = 0; k < batch.n_income; k++) of_age += mass[(slab * batch.n_income + k) * batch.n_assets + at.asset];
    total += batch.ages[slab].alive * of_age;
  }
  pooled[at.model * batch.n_assets + at.asset] = total;
}

__device__ __forceinline__ double power(double x, double exponent) { return exp(exponent * log(x)); }

// The consumption at which the Euler equation holds for one (a', z); infinite where saving has no return.
// A thread owns one a' for a tile of z, and works out tomorrow's marginal utilities only if someone needs them.
__global__ void solve_euler(const Batch batch, const int *__restrict__ policy, const double *__restrict__ mass,
                            double *__restrict__ wanted) {
  const int n_persistent = batch.n_persistent, n_income = batch.n_income, n_assets = batch.n_assets;
  const Place at((n_persistent + INCOME_TILE - 1) / INCOME_TILE, n_assets);
  if (at.asset >= n_assets) return;
  const int64 slab = at.model;
  const int z0 = at.row * INCOME_TILE;
  const Household h = batch.households[slab / batch.n_ages];
  const Age now = batch.ages[slab];
  const double *unit_grid = batch.unit_grid(h), *chances = batch.chances(now);
  const double a = assets(h, unit_grid[at.asset]);
  double sums[INCOME_TILE] = {};
  if (now.survival != 0) {
    const Age next = batch.ages[slab + 1];
    for (int k = 0; k < n_income; k++) {
      const int64 state = ((slab + 1) * n_income + k) * n_assets + at.asset;
      const double own = own_means(h, a, batch.income(next, k));
      // On the floor, a further unit of assets only displaces a transfer.
      if (mass[state] == 0 || own < h.cash_floor || policy[state] < 0) continue;
      const double marginal = power(own - assets(h, unit_grid[policy[state]]), -h.sigma);
#pragma unroll
      for (int t = 0; t < INCOME_TILE; t++)
        if (z0 + t < n_persistent) sums[t] += __ldg(chances + (z0 + t) * n_income + k) * marginal;
    }
  }
  const double left = now.bequest_weight != 0 ? now.bequest_weight * power(a + h.bequest_shift, -h.sigma) : 0;
#pragma unroll
  for (int t = 0; t < INCOME_TILE; t++) {
    if (z0 + t >= n_persistent) break;
    const double worth = h.beta * (now.survival * h.gross_return * sums[t] + left);
    wanted[(slab * n_persistent + z0 + t) * n_assets + at.asset] =
        worth > 0 && worth < INF && h.sigma > 0 ? power(worth, -1 / h.sigma) : INF;
  }
}

struct Four {
  double x[4];
};

// The columns of `tallies` are those that moments.py names, in that order.
__global__ void __launch_bounds__(BLOCK)
    tally(const Batch batch, const int *__restrict__ policy, const double *__restrict__ mass,
          const double *__restrict__ wanted, double *tallies) {
  WATCH_BLOCK();
  const int64 slab = blockIdx.x;
  const int n_income = batch.n_income, n_assets = batch.n_assets, n_shocks = n_income / batch.n_persistent;
  const Household h = batch.households[slab / batch.n_ages];
  const Age now = batch.ages[slab];
  const double *unit_grid = batch.unit_grid(h);
  double held = 0, consumed = 0, earned = 0, received = 0;
  double stranded = 0, constrained = 0, interior = 0, error_sum = 0, error_max = 0;
  for (int k = 0; k < n_income; k++) {
    const int64 offset = (slab * n_income + k) * n_assets;
    const double income = batch.income(now, k);
    for (int i = threadIdx.x; i < n_assets; i += BLOCK) {
      leave_if_overdue(i + BLOCK * k, BLOCK);
      const double share = mass[offset + i];
      if (share == 0) continue;
      const int j = policy[offset + i];
      if (j < 0) {
        stranded += share;
        continue;
      }
      const double a = assets(h, unit_grid[i]), cash = cash_on_hand(h, a, income), c = cash - assets(h, unit_grid[j]);
      held += share * a, consumed += share * c, earned += share * income;
      received += share * (cash - own_means(h, a, income));
      if (j == now.first_choice) constrained += share;
      if (j == now.first_choice || j == n_assets - 1 || share < RARE) continue;
      const double euler = wanted[(slab * batch.n_persistent + k / n_shocks) * n_assets + j];
      if (euler == INF) continue;
      const double error = fabs(1 - euler / c);
      interior += share, error_sum += share * error, error_max = fmax(error_max, error);
    }
  }
  const auto add = [](Four p, Four q) { return Four{p.x[0] + q.x[0], p.x[1] + q.x[1], p.x[2] + q.x[2], p.x[3] + q.x[3]}; };
  const Four means = across_block(Four{held, consumed, earned, received}, add);
  const Four shares = across_block(Four{stranded, constrained, interior, error_sum}, add);
  error_max = across_block(error_max, [](double p, double q) { return fmax(p, q); });
  if (threadIdx.x == 0) {
    double *row = tallies + slab * 9;
    for (int column = 0; column < 4; column++) row[column] = means.x[column], row[4 + column] = shares.x[column];
    row[8] = error_max;
  }
}
