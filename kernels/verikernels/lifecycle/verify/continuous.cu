// The certificate that continuous_cpu.py explains. It takes nothing from the solver but its answer.
//
// An age is one launch, and a block owns one (model, z). A thread owns a knot while the curve is built, then a
// state while the claims are checked, and then a cell while rival candidates are sought. The only sums are one
// thread's or the first warp's, so the gaps do not depend on the batch or on the block size, a multiple of 32.
//
// gaps is (model, age, z), and at_birth (model, income). The curve takes 7 words a node. It lies in shared
// memory, or in `scratch` if that is given.
#include "../../_runtime/headers/block.cuh"
#include "../problem/continuous.cuh"

constexpr int CURVE_WORDS = 7;
constexpr double SMALLEST = 1e-290, LARGEST = 1e290, ROUNDING = 0x1p-48, RESOLUTION = 1e-3;

struct Finding {
  double gap, out_of_range;
  // A NaN counts as infinite.
  PORTABLE void note(double other) { gap = other <= gap ? gap : other > gap ? other : INF; }
};

struct Claim {
  double value, savings, c, mpc, u, noise;
  bool is_on_floor;
};

// Piece j lies above knot j. Piece first - 1 is below the first knot, and piece `last` is the top of the grid.
struct Curve {
  double *a, *c, *u, *w, *slope, *area;  // a', C, u(C), W, W', and the integral of W' over the cell above
  double *mpc;                           // the propensity to consume, set only before a floor
  double sigma, floor_ahead, lowest;
  int first, last;

  PORTABLE void set_slope(int j, double marginal) const {
    slope[j] = marginal, c[j] = consumption_at(marginal, sigma), u[j] = utility_of(c[j], marginal, sigma);
  }
  PORTABLE bool is_bounded(int j) const { return c[j] < NO_RETURN && c[j + 1] < NO_RETURN; }
  PORTABLE bool is_flat(int j) const { return !is_bounded(j) || (1 + sigma) * fabs(c[j + 1] - c[j]) < NEARLY_FLAT * c[j]; }
  PORTABLE double integral(int j) const {
    const bool is_near_log = sigma != 1 && fabs(1 - sigma) < NEAR_LOG;
    const double rise = is_near_log ? u[j] * expm1((1 - sigma) * log(c[j + 1] / c[j])) : u[j + 1] - u[j];
    return (a[j + 1] - a[j]) * (is_flat(j) ? (slope[j] + slope[j + 1]) / 2 : rise / (c[j + 1] - c[j]));
  }
  // The cash from which piece j has a candidate. The next piece's ends that range.
  PORTABLE double cash_from(int j) const { return j < first ? lowest : j > last ? INF : a[j] + c[j] * (1 - TIE); }
  // The sizes of the terms of a value on piece j. A logarithm near 0 has the rounding of its argument near 1.
  PORTABLE double size(int j, double utility, double later) const {
    return fabs(utility) + fabs(later) + (j < first ? fabs(w[first]) : 0) + (sigma == 1);
  }

  PORTABLE double continuation(int j, double savings, double utility) const {
    if (j < first) return a[first] > lowest ? w[first] + (utility - u[first]) * ((a[first] - lowest) / c[first]) : w[first];
    if (j == last || a[j + 1] == a[j]) return w[j];
    const bool flat = is_flat(j);
    double rest = (flat ? a[j + 1] - savings : u[j + 1] - utility) / (flat ? a[j + 1] - a[j] : u[j + 1] - u[j]);
    if (flat && is_bounded(j)) rest *= 1 - (1 - rest) * sigma / 2 * (c[j + 1] / c[j] - 1);
    return w[j + 1] - rest * (w[j + 1] - w[j]);
  }

  // How far a claim is from being the candidate on piece j.
  PORTABLE double misfit(int j, const Claim &claim) const {
    double width = 0, rise = 1, scale = 1, miss;
    if (j < first) {
      width = a[first] - lowest, rise = c[first], scale = rise + width;
      miss = fmax(claim.c - rise, fabs(claim.savings - lowest - width * (claim.c / rise)));
    } else if (j == last) {
      miss = c[j] - claim.c;
    } else {
      width = a[j + 1] - a[j], rise = c[j + 1] - c[j], scale = fmax(c[j], c[j + 1]);
      const double steepness = width > 0 ? rise / width : 0;
      miss = fabs(c[j] + steepness * (claim.savings - a[j]) - claim.c) - claim.noise * fmax(steepness, 0.0);
    }
    double consumed = rise;
    if (floor_ahead > 0 && first <= j && j < last)
      consumed = (1 - floor_ahead) * rise + floor_ahead * ((mpc[j + (j == first)] + mpc[j + 1]) / 2) * (width + rise);
    Finding found{};
    found.note((miss - claim.noise) / claim.c);
    found.note(claim.is_on_floor ? fabs(claim.mpc) : fabs(claim.mpc * (width + rise) - consumed) / (scale * (1 + fabs(claim.mpc))));
    const double later = continuation(j, claim.savings, claim.u);
    found.note(fabs(claim.u + later - claim.value) / size(j, claim.u, later));
    return found.gap;
  }

  // The candidate on piece j: its consumption, the utility of that, and W.
  PORTABLE void candidate(int j, double cash, double &spent, double &utility, double &later) const {
    if (j < first) spent = (cash - lowest) / (1 + (a[first] - lowest) / c[first]);
    else if (j == last) spent = cash - a[j];
    else spent = c[j] + (cash - cash_from(j)) / (cash_from(j + 1) - cash_from(j)) * (c[j + 1] - c[j]);
    utility = utility_of(spent, marginal_utility(spent, sigma), sigma);
    later = continuation(j, cash - spent, utility);
  }

  PORTABLE void check_rival(int j, double cash, double value, double claimed_c, Finding &found) const {
    double spent, utility, later;
    candidate(j, cash, spent, utility, later);
    const double gain = utility + later - value, noise = ROUNDING * size(j, utility, later);
    const double stake = sigma == 1 ? 1 : fabs((1 - sigma) * utility);
    if (fabs(spent - claimed_c) > RESOLUTION * spent && fabs(gain) <= noise && noise > RESOLUTION * stake) found.out_of_range = 1;
    found.note(gain / size(j, utility, later));
  }
};

// One (model, age, z), and the model's next age.
struct Row {
  const Batch &batch;
  const Household &h;
  const Age &now, &later;
  const double *__restrict__ unit_grid, *__restrict__ chances, *__restrict__ next_lowest;
  int n_terms, n_shocks;

  __device__ __forceinline__ double node(int j) const { return assets(h, unit_grid[j]); }
  __device__ __forceinline__ bool bequeaths() const { return h.beta != 0 && now.bequest_weight != 0; }

  __device__ __forceinline__ double natural_limit() const {
    double limit = bequeaths() ? -h.bequest_shift : -INF;
    for (int k = threadIdx.x % 32; k < n_terms; k += 32) {
      const double needed = next_lowest[k / n_shocks];
      if (chances[k] != 0 && !affords(h.cash_floor, needed)) limit = fmax(limit, (needed - batch.income(later, k)) / h.gross_return);
    }
    for (int apart = 16; apart; apart /= 2) limit = fmax(limit, __shfl_xor_sync(WHOLE_WARP, limit, apart));
    return limit;
  }

  // The expected marginal utility at `start`, in the cell above node j. A whole warp calls this.
  __device__ __forceinline__ double marginal_between(const double *next_consumption, int j, double start) const {
    double total = 0;
    for (int k = threadIdx.x % 32; k < n_terms; k += 32) {
      const double income = batch.income(later, k), own = own_means(h, start, income), needed = next_lowest[k / n_shocks];
      const double low = next_consumption[int64(k) * batch.n_assets + j], high = next_consumption[int64(k) * batch.n_assets + j + 1];
      const double c = low > 0 ? low + (high - low) * ((start - node(j)) / (node(j + 1) - node(j)))
                               : high * ((own - needed) / (own_means(h, node(j + 1), income) - needed));
      if (chances[k] != 0 && own >= h.cash_floor) total += chances[k] * marginal_utility(c, h.sigma);
    }
    for (int apart = 16; apart; apart /= 2) total += __shfl_xor_sync(WHOLE_WARP, total, apart);
    return total;
  }

  // Fills the curve, and returns whether a' + C falls anywhere. The whole block calls this.
  __device__ __forceinline__ bool build(const Curve &curve, double start, const double *__restrict__ next_value,
                                        const double *next_consumption, const double *__restrict__ next_marginal,
                                        const double *__restrict__ next_bend, Finding &found) const {
    const int first = curve.first, last = curve.last, n = batch.n_assets;
    const bool is_off_node = start > node(first);
    const double at_start = is_off_node && threadIdx.x < 32 ? marginal_between(next_consumption, first, start) : 0;
    for (int j = first + threadIdx.x; j <= last; j += blockDim.x) {
      leave_if_overdue();
      double worth = 0, slope = 0, bend = 0;
#pragma unroll 3
      for (int k = 0; k < n_terms; k++)
        if (chances[k] != 0) {
          worth = fma(chances[k], next_value[int64(k) * n + j], worth);
          slope = fma(chances[k], next_marginal[int64(k) * n + j], slope);
          if (curve.floor_ahead > 0) bend = fma(chances[k], next_bend[int64(k) * n + j], bend);
        }
      if (j == first && is_off_node) worth = 0, slope = at_start;
      worth *= now.survival, slope *= now.survival * h.gross_return;
      bend *= now.survival * h.gross_return * h.gross_return;
      curve.a[j] = fmax(node(j), start);
      if (bequeaths()) {
        const double left = curve.a[j] + h.bequest_shift, marginal = marginal_utility(left, h.sigma);
        worth += now.bequest_weight * utility_of(left, marginal, h.sigma), slope += now.bequest_weight * marginal;
        if (curve.floor_ahead > 0) bend += now.bequest_weight * marginal / left;
      }
      curve.w[j] = h.beta * worth;
      curve.set_slope(j, h.beta * slope);
      if (curve.floor_ahead > 0) curve.mpc[j] = curve.slope[j] > 0 ? 1 - 1 / (1 + fmax(curve.c[j] * (bend / slope), 0.0)) : 1;
      if (!(fabs(curve.w[j]) < LARGEST && curve.slope[j] < LARGEST && curve.c[j] > SMALLEST)) found.out_of_range = 1;
    }
    __syncthreads();  // every knot is set
    if (is_off_node || now.floor_ahead > 0) {
      for (int j = first + threadIdx.x; j < last; j += blockDim.x) leave_if_overdue(), curve.area[j] = curve.integral(j);
      if (is_off_node && threadIdx.x == 0) curve.w[first] = curve.w[first + 1] - curve.area[first];
      __syncthreads();  // the areas and the first W are complete
    }
    if (now.floor_ahead > 0) {
      for (int j = first + 1 + threadIdx.x; j < last; j += blockDim.x) {
        leave_if_overdue();
        const double both = curve.area[j - 1] + curve.area[j];
        if (!(both > 0)) continue;
        const double fade = (SMALL_RISE * curve.c[j] * curve.slope[j] + ROUNDED_RISE * fabs(curve.w[j])) / both;
        const double change = ((curve.w[j + 1] - curve.w[j - 1]) / both - 1) / (1 + fade * fade);
        curve.set_slope(j, curve.slope[j] * (1 + now.floor_ahead * fmin(fmax(change, -MOST_SCALING), MOST_SCALING)));
      }
      __syncthreads();  // C is final
    }
    bool folds = false;
    for (int j = first + threadIdx.x; j < last; j += blockDim.x) folds |= curve.cash_from(j + 1) < curve.cash_from(j);
    return __syncthreads_or(folds);
  }

  // Checks the claim of state i, which is at `at` in the choices. Returns its marginal utility of cash.
  __device__ __forceinline__ double check_claim(const Curve &curve, const Choices &choices, int64 at, int i,
                                                double income, bool folds, Finding &found) const {
    const double own = own_means(h, node(i), income), cash = cash_on_hand(h, node(i), income);
    const int j = choices.policy[at], first = curve.first, last = curve.last;
    Claim claim{choices.value[at], choices.savings[at], choices.consumption[at], choices.mpc[at]};
    const double saved = claim.savings, c = claim.c;
    if (!affords(cash, curve.lowest)) {
      if (!(j == -1 && claim.value == -INF && isnan(saved) && isnan(c) && isnan(claim.mpc))) found.gap = INF;
      return 0;
    }
    const bool is_placed = 0 <= j && j <= last && (j < last ? node(j) <= saved && saved < node(j + 1) : saved == node(j));
    if (!(is_placed && saved >= curve.lowest && c > 0)) {
      found.gap = INF;
      return 0;
    }
    const double marginal = marginal_utility(c, h.sigma);
    claim.u = utility_of(c, marginal, h.sigma), claim.noise = ROUNDING * (fabs(cash) + fabs(saved)), claim.is_on_floor = own < cash;
    const double overspent = (fabs(saved + c - cash) - claim.noise) / c;
    const bool in_range = SMALLEST < marginal && marginal < LARGEST && SMALLEST < c * marginal && c * marginal < LARGEST;
    if (overspent < RESOLUTION && !in_range) found.out_of_range = 1;
    // A choice on a knot may belong to the piece below.
    const int piece = saved >= curve.a[first] ? j : first - 1;
    double misfit = INF;
#pragma unroll 1
    for (int p = piece - (piece >= first && saved == curve.a[piece]); p <= piece; p++) misfit = fmin(misfit, curve.misfit(p, claim));
    found.note(overspent), found.note(misfit);
    // The two ends can be rivals in very many states, so the states check them.
    if (folds && cash < curve.cash_from(first)) curve.check_rival(first - 1, cash, claim.value, c, found);
    if (folds && cash >= curve.cash_from(last)) curve.check_rival(last, cash, claim.value, c, found);
    return own < cash ? 0 : marginal;
  }

  // Holds the cell above knot j against one income's states, which begin at `at` in the choices.
  __device__ __forceinline__ void check_cell(const Curve &curve, const Choices &choices, int64 at, int j, double income,
                                             Finding &found) const {
    const double low = curve.cash_from(j), high = curve.cash_from(j + 1);
    if (!(low < high)) return;
    int i = 0;
    for (int step = 1 << (31 - __clz(batch.n_assets)); step; step /= 2)
      if (i + step <= batch.n_assets && cash_on_hand(h, node(i + step - 1), income) < low) i += step;
    for (; i < batch.n_assets; i++) {
      leave_if_overdue(i);
      const double cash = cash_on_hand(h, node(i), income);
      if (!(cash < high)) break;
      if (affords(cash, curve.lowest) && (choices.policy[at + i] != j || (j == curve.first && !(choices.savings[at + i] > curve.a[j]))))
        curve.check_rival(j, cash, choices.value[at + i], choices.consumption[at + i], found);
    }
  }
};

// The whole block calls this.
__device__ __forceinline__ double best_value(const Curve &curve, double cash) {
  leave_if_overdue();
  double best = -INF, spent, utility, later;
  if (affords(cash, curve.lowest))
    for (int j = curve.first - 1 + int(threadIdx.x); j <= curve.last; j += blockDim.x)
      if (curve.cash_from(j) <= cash && cash < curve.cash_from(j + 1)) {
        curve.candidate(j, cash, spent, utility, later);
        best = fmax(best, utility + later);
      }
  return across_block(best, [](double p, double q) { return fmax(p, q); });
}

__global__ void __launch_bounds__(256, 3)
    check_age(const Batch batch, const Choices choices, const Passed next, const Passed own, double *gaps,
              double *at_birth, double *scratch, int age) {
  WATCH_BLOCK();
  extern __shared__ double staged[];
  const int n = batch.n_assets, n_income = batch.n_income, n_shocks = n_income / batch.n_persistent;
  const int z = blockIdx.x % batch.n_persistent, k0 = z * n_shocks;
  const int64 model = blockIdx.x / batch.n_persistent, slab = model * batch.n_ages + age, slab_size = int64(n_income) * n;
  const int64 older = age + 1 < batch.n_ages ? slab + 1 : slab;
  const Household &h = batch.households[model];
  const Age &now = batch.ages[slab];
  const Row row{batch, h, now, batch.ages[older], batch.unit_grid(h), batch.chances(now) + z * n_income,
                next.lowest + model * batch.n_persistent, h.beta == 0 || now.survival == 0 ? 0 : n_income, n_shocks};
  double *words = scratch ? scratch + int64(blockIdx.x) * CURVE_WORDS * n : staged;
  Curve curve{words, words + n, words + 2 * n, words + 3 * n, words + 4 * n, words + 5 * n, words + 6 * n,
              h.sigma, now.floor_ahead, INF, 0, n - 1};
  const double natural = row.natural_limit(), top = row.node(n - 1);
  Finding found{};
  bool folds = false;
  if (natural < top && now.limit <= top) {
    const double reach = fmax(natural - h.a_min, 0.0) + LEAST_OFFSET * h.a_span;
    const double start = fmax(natural + fmin(reach / (2.0 * n), (top - natural) / 2), now.limit);
    for (int beyond = n; beyond - curve.first > 1;) {
      const int middle = (curve.first + beyond) / 2;
      if (row.node(middle) <= start) curve.first = middle;
      else beyond = middle;
    }
    curve.lowest = fmax(natural, now.limit);
    folds = row.build(curve, start, choices.value + older * slab_size, choices.consumption + older * slab_size,
                      next.marginal + model * slab_size, next.bend + model * slab_size, found);
  }
  const bool passes_bends = age > 0 && batch.ages[slab - 1].floor_ahead > 0;
  for (int task = threadIdx.x; task < n_shocks * n; task += blockDim.x) {
    leave_if_overdue();
    const int k = k0 + task / n, i = task % n;
    const int64 in_slab = int64(k) * n;
    const double income = batch.income(now, k);
    const int64 at = slab * slab_size + in_slab + i, passed = model * slab_size + in_slab + i;
    const double marginal = own.marginal[passed] = row.check_claim(curve, choices, at, i, income, folds, found);
    if (passes_bends) own.bend[passed] = marginal > 0 ? marginal * (choices.mpc[at] / choices.consumption[at]) : 0;
    if (folds && i >= curve.first && i < n - 1) row.check_cell(curve, choices, slab * slab_size + in_slab, i, income, found);
  }
  if (age == 0)
    for (int k = k0; k < k0 + n_shocks; k++) {
      const double best = best_value(curve, cash_on_hand(h, h.initial_assets, batch.income(now, k)));
      if (threadIdx.x == 0) at_birth[model * n_income + k] = best;
    }
  found = across_block(found, [](Finding p, Finding q) { return Finding{fmax(p.gap, q.gap), fmax(p.out_of_range, q.out_of_range)}; });
  if (threadIdx.x == 0) {
    own.lowest[blockIdx.x] = curve.lowest;
    gaps[slab * batch.n_persistent + z] = found.out_of_range != 0 ? INF - INF : found.gap;
  }
}
