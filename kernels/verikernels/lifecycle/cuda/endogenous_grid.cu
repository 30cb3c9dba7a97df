// Continuous choices, by endogenous grid points (Carroll, 2006) with an upper envelope. An age is one launch.
//
// A block owns one (model, z). First a thread owns a knot, and takes the expectations over the next age. Then a
// warp lists the runs of knots over which a' + C rises. Then a thread owns a state: it bisects each run that
// spans its cash, and keeps the best candidate, the lowest on ties. Every sum is one thread's or the first
// warp's, in a fixed order, so results depend on neither the batch nor the block size, a multiple of 32.
//
// The knots take 8 words a node. They lie in shared memory, or in `scratch` if that is given.
#include "knots.cuh"

constexpr int KNOT_WORDS = 8;

// The next age of one model, as seen from one z.
struct Ahead {
  const Batch &batch;
  const Household &h;
  const Age &now, &later;
  const double *chances, *lowest, *value, *consumption, *marginal, *bend;
  int terms;  // 0 where the next age has no weight
  int n_shocks;

  __device__ __forceinline__ double bequest_weight() const { return h.beta * now.bequest_weight; }

  __device__ __forceinline__ double natural_limit() const {
    double needed = -INF;
    for (int k = threadIdx.x % 32; k < terms; k += 32)
      if (chances[k] != 0 && !affords(h.cash_floor, lowest[k / n_shocks]))
        needed = fmax(needed, lowest[k / n_shocks] - batch.income(later, k));
    for (int apart = 16; apart; apart /= 2) needed = fmax(needed, __shfl_xor_sync(WHOLE_WARP, needed, apart));
    return fmax(needed / h.gross_return, bequest_weight() != 0 ? -h.bequest_shift : -INF);
  }

  // Fills in knot j, at the node a. A term of zero weight is absent, even where its value is -inf.
  __device__ __forceinline__ void expect(const Knots &knots, int j, double a) const {
    leave_if_overdue();
    double worth = 0, slope = 0, fall = 0;
    const bool has_floor = knots.floor_ahead > 0;
#pragma unroll 3
    for (int k = 0; k < terms; k++) {
      const double chance = __ldg(chances + k);
      if (chance == 0) continue;
      worth = fma(chance, __ldg(value + int64(k) * batch.n_assets + j), worth);
      slope = fma(chance, __ldg(marginal + int64(k) * batch.n_assets + j), slope);
      if (has_floor) fall = fma(chance, __ldg(bend + int64(k) * batch.n_assets + j), fall);
    }
    worth *= h.beta * now.survival, slope *= h.beta * now.survival * h.gross_return;
    fall *= h.beta * now.survival * h.gross_return * h.gross_return;
    if (bequest_weight() != 0) {
      const double left = a + h.bequest_shift, of_left = marginal_utility(left, h.sigma);
      worth += bequest_weight() * utility_of(left, of_left, h.sigma), slope += bequest_weight() * of_left;
      if (has_floor) fall += bequest_weight() * (of_left / left);
    }
    knots.assets[j] = a, knots.worth[j] = worth;
    knots.set_marginal(j, slope);
    if (has_floor) knots.node_mpc[j] = slope > 0 ? 1 - 1 / (1 + fmax(knots.spent[j] * (fall / slope), 0.0)) : 1;
  }

  // Moves the first knot up to `start`, which lies below the next node. The whole first warp calls this.
  __device__ __forceinline__ void move_first_knot(const Knots &knots, double start) const {
    const int first = knots.first;
    const double above = knots.assets[first + 1];
    const double share = (start - knots.assets[first]) / (above - knots.assets[first]);
    double slope = 0;
    for (int k = threadIdx.x; k < terms; k += 32) {
      const double income = batch.income(later, k), own = own_means(h, start, income), least = lowest[k / n_shocks];
      if (chances[k] == 0 || own < h.cash_floor) continue;
      const double *pair = consumption + int64(k) * batch.n_assets + first;
      const double c = isnan(pair[0]) ? pair[1] * (own - least) / (own_means(h, above, income) - least)
                                      : pair[0] + share * (pair[1] - pair[0]);
      slope += chances[k] * marginal_utility(c, h.sigma);
    }
    for (int apart = 16; apart; apart /= 2) slope += __shfl_xor_sync(WHOLE_WARP, slope, apart);
    __syncwarp();  // every lane has read the knot that lane 0 replaces
    if (threadIdx.x != 0) return;
    slope *= h.beta * now.survival * h.gross_return;
    if (bequest_weight() != 0) slope += bequest_weight() * marginal_utility(start + h.bequest_shift, h.sigma);
    knots.assets[first] = start;
    knots.set_marginal(first, slope);
    knots.worth[first] = knots.worth[first + 1] - knots.integral(first);
  }
};

// Lists the knots at which `cash` starts or stops rising, and returns their even number. One warp calls this.
__device__ __forceinline__ int list_turns(const Knots &knots, int *turns) {
  int count = 0;
  for (int base = knots.first; base <= knots.last; base += 32) {
    leave_if_overdue(base, 32);
    const int j = base + threadIdx.x;
    const bool rose = j > knots.first && j <= knots.last && knots.cash[j] > knots.cash[j - 1];
    const bool rises = j < knots.last && knots.cash[j + 1] > knots.cash[j];
    const unsigned turning = __ballot_sync(WHOLE_WARP, rose != rises);
    if (rose != rises) turns[count + __popc(turning & ((1u << threadIdx.x) - 1))] = j;
    count += __popc(turning);
  }
  return count;
}

// The whole block calls this.
__device__ __forceinline__ void build(const Ahead &ahead, const Knots &knots, const double *unit_grid, double start) {
  const int first = knots.first, last = knots.last;
  for (int j = first + threadIdx.x; j <= last; j += blockDim.x) ahead.expect(knots, j, assets(ahead.h, unit_grid[j]));
  if (start > assets(ahead.h, unit_grid[first])) {
    __syncthreads();  // the two lowest knots are complete
    if (threadIdx.x < 32) ahead.move_first_knot(knots, start);
  }
  if (ahead.now.floor_ahead > 0) {
    __syncthreads();  // all the knots are complete
    for (int j = first + threadIdx.x; j < last; j += blockDim.x) leave_if_overdue(), knots.cash[j] = knots.integral(j);
    __syncthreads();  // `cash` holds the cells' integrals
    for (int j = first + 1 + threadIdx.x; j < last; j += blockDim.x) {
      leave_if_overdue();
      knots.set_marginal(j, knots.marginal[j] * knots.scaling(j, knots.cash[j - 1] + knots.cash[j], ahead.now.floor_ahead));
    }
  }
  __syncthreads();  // C is final, and the integrals are no longer read
  for (int j = first + threadIdx.x; j <= last; j += blockDim.x)
    knots.cash[j] = knots.assets[j] + knots.spent[j] * (1 - TIE);
  __syncthreads();  // `cash` is complete
}

// at_birth is (model, income, 2). It gets the value and the savings at initial_assets when age is 0.
__global__ void __launch_bounds__(256, 3)
    solve_age(const Batch batch, const Choices choices, const Passed next, const Passed own, double *at_birth,
              double *scratch, int age) {
  WATCH_BLOCK();
  extern __shared__ double staged[];
  __shared__ int n_turns;
  const int n = batch.n_assets, n_income = batch.n_income, n_shocks = n_income / batch.n_persistent;
  const int z = blockIdx.x % batch.n_persistent;
  const int64 model = blockIdx.x / batch.n_persistent, slab = model * batch.n_ages + age, slab_size = int64(n_income) * n;
  const int64 older = slab + (age + 1 < batch.n_ages);
  const Household &h = batch.households[model];
  const Age &now = batch.ages[slab];
  const Ahead ahead{batch, h, now, batch.ages[older], batch.chances(now) + z * n_income,
                    next.lowest + model * batch.n_persistent, choices.value + older * slab_size,
                    choices.consumption + older * slab_size, next.marginal + model * slab_size,
                    next.bend + model * slab_size, h.beta != 0 && now.survival != 0 ? n_income : 0, n_shocks};
  const double *unit_grid = batch.unit_grid(h);
  const double natural = ahead.natural_limit(), top = assets(h, unit_grid[n - 1]);
  double *words = scratch ? scratch + int64(blockIdx.x) * KNOT_WORDS * n : staged;
  Knots knots{words, words + n, words + 2 * n, words + 3 * n, words + 4 * n, words + 5 * n, words + 6 * n,
              h.sigma, now.floor_ahead, INF, 0, n - 1};
  int *turns = reinterpret_cast<int *>(words + 7 * n);
  if (natural < top && now.limit <= top) {
    const double offset = (fmax(natural - h.a_min, 0.0) + LEAST_OFFSET * h.a_span) / (2.0 * n);
    const double start = fmax(natural + fmin(offset, (top - natural) / 2), now.limit);
    knots.lowest = fmax(natural, now.limit);
    for (int step = 1 << (31 - __clz(n)); step; step /= 2)
      if (knots.first + step < n && assets(h, unit_grid[knots.first + step]) <= start) knots.first += step;
    build(ahead, knots, unit_grid, start);
    if (threadIdx.x < 32) {
      const int count = list_turns(knots, turns);
      if (threadIdx.x == 0) n_turns = count;
    }
    __syncthreads();  // the turns are listed
  }
  if (threadIdx.x == 0) own.lowest[blockIdx.x] = knots.lowest;

  const bool passes_bends = age > 0 && batch.ages[slab - 1].floor_ahead > 0;
  // In retirement the shock changes nothing, so one answer serves all its rows. State n is the newborn.
  const int k0 = z * n_shocks, states = n + (age == 0);
  const int copies = batch.income(now, k0) == batch.income(now, k0 + n_shocks - 1) ? n_shocks : 1;
  for (int task = threadIdx.x; task < n_shocks / copies * states; task += blockDim.x) {
    leave_if_overdue();
    const int k = k0 + task / states, i = task % states;
    const double means = own_means(h, i < n ? assets(h, unit_grid[i]) : h.initial_assets, batch.income(now, k));
    const double cash = means < h.cash_floor ? h.cash_floor : means, nan = INF - INF;
    Candidate best{-INF, nan, nan, nan, 0, -1};
    int node = -1;
    if (affords(cash, knots.lowest)) {
      best = knots.best(cash, turns, n_turns);
      node = max(best.piece, knots.first);
      while (node < n - 1 && knots.assets[node + 1] <= best.savings) leave_if_overdue(++node);
      if (best.piece < knots.first)
        while (node > 0 && assets(h, unit_grid[node]) > best.savings) leave_if_overdue(--node);
      // On the floor, a further unit only displaces a transfer.
      if (means < cash) best.marginal = best.mpc = 0;
    }
    const double bend = passes_bends && best.marginal > 0 ? best.marginal * (best.mpc / best.consumption) : 0;
    for (int row = k; row < k + copies; row++) {
      if (i == n) {
        double *pair = at_birth + 2 * (model * n_income + row);
        pair[0] = best.value, pair[1] = best.savings;
        continue;
      }
      const int64 in_slab = int64(row) * n + i, at = slab * slab_size + in_slab;
      choices.value[at] = best.value, choices.policy[at] = node, choices.savings[at] = best.savings;
      choices.consumption[at] = best.consumption, choices.mpc[at] = best.mpc;
      own.marginal[model * slab_size + in_slab] = best.marginal;
      if (passes_bends) own.bend[model * slab_size + in_slab] = bend;
    }
  }
}
