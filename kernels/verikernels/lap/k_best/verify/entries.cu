// Checks a list's entries, their order and the duals, as cpu.py does, and prepares missing.cu's search.
//
// In `read_entries` a thread owns one entry. In `judge_lists` a block owns one problem, and gives it the verdict
// that stands unless missing.cu finds a fault.
#include "../../problem/reductions.cuh"
#include "entries.cuh"

constexpr double TOLERANCE = FROM_PYTHON(lap.problem.limits.TOLERANCE);
constexpr double LARGEST_EXACT = FROM_PYTHON(lap.k_best.limits.LARGEST_EXACT);
constexpr double SUM_ROUNDING = FROM_PYTHON(lap.k_best.limits.SUM_ROUNDING);
constexpr double DUAL_ROUNDING = FROM_PYTHON(lap.k_best.limits.DUAL_ROUNDING);
constexpr double EXCESS_ROUNDING = FROM_PYTHON(lap.k_best.limits.EXCESS_ROUNDING);
constexpr double CLAIM_ROUNDING = FROM_PYTHON(lap.k_best.limits.CLAIM_ROUNDING);
constexpr int JUDGE_THREADS = FROM_PYTHON(lap.k_best.verify.cuda.JUDGE_THREADS);

struct Rules {
  int64 is_whole, is_limited, claims_objective, claims_missed;
};

// A sum, what its rounding has lost (Neumaier), and the size of its terms.
struct Terms {
  double total = 0, lost = 0, size = 0;

  PORTABLE void add(double term) {
    const bool is_small = fabs(total) >= fabs(term);
    lost += (is_small ? total : term) - (total + term) + (is_small ? term : total);
    total += term, size += fabs(term);
  }
  PORTABLE double sum() const { return total + lost; }
};

__global__ void read_entries(const Padded padded, const Lists lists, const Findings f, const Rules rules, int64 count) {
  const int64 thread = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64 at = thread / lists.objective.length, entry = thread % lists.objective.length;
  if (at >= count || entry >= *lists.n_found(at)) return;
  const Case c(padded, lists, at);
  const ColumnSet used(f.used(at) + entry * (f.used.length / c.k), c.cols);
  Terms pairs, misses;
  double excess = 0;
  for (int i = 0; i < c.rows; i++) {
    const int j = c.column(entry, i);
    if (j != c.column(0, i) && entry < f.first_change(at)[i]) atomicMin(&f.first_change(at)[i], int(entry));
    if (j == -1) misses.add(c.row_miss[i]), excess += c.slack(i, j);
    else if (0 <= j && j < c.cols && !used.has(j)) used.add(j), pairs.add(c.cost(i, j)), excess += c.slack(i, j);
    else excess = INF;
  }
  for (int j = 0; j < c.cols; j++)
    if (!used.has(j)) misses.add(c.col_miss[j]), excess += c.free_slack(j);
  const double allowed = rules.is_whole ? 0 : CLAIM_ROUNDING;
  if (rules.claims_objective && !(fabs(lists.objective(at)[entry] - pairs.sum()) <= allowed * pairs.size)) excess = INF;
  if (rules.claims_missed && !(fabs(lists.missed(at)[entry] - misses.sum()) <= allowed * misses.size)) excess = INF;
  f.excess(at)[entry] = excess, f.objective(at)[entry] = pairs.sum(), f.pair_size(at)[entry] = pairs.size;
  f.missed(at)[entry] = misses.sum(), f.miss_size(at)[entry] = misses.size;
}

PORTABLE double size_or_infinity(double x) { return fabs(x) < INF ? fabs(x) : INF; }
PORTABLE double lower_nonzero(double least, double x) { return x != 0 ? fmin(least, fabs(x)) : least; }

// The most by which an excess lies below an earlier one. Each thread reads a stretch of the entries.
__device__ double disorder_of(const double *excess, int count) {
  __shared__ double most_in_stretch[JUDGE_THREADS];
  const int share = (count + JUDGE_THREADS - 1) / JUDGE_THREADS;
  const int first = threadIdx.x * share, last = min(first + share, count);
  double most = 0, disorder = 0;
  for (int entry = first; entry < last; entry++) most = fmax(most, excess[entry]);
  most_in_stretch[threadIdx.x] = most, most = 0;
  __syncthreads();  // each stretch's largest is known
  for (int thread = 0; thread < threadIdx.x; thread++) most = fmax(most, most_in_stretch[thread]);
  for (int entry = first; entry < last; entry++)
    most = fmax(most, excess[entry]), disorder = fmax(disorder, most - excess[entry]);
  return block_most(disorder);
}

// Puts the rows that change late or never first.
__device__ void order_rows(const Case &c, const int *first_change, int *row_at) {
  for (int i = threadIdx.x; i < c.rows; i += blockDim.x) {
    const int own = first_change[i];
    int level = 0;
    for (int other = 0; other < c.rows; other++)
      level += (first_change[other] > own) | ((first_change[other] == own) & (other < i));
    row_at[level] = i;
  }
  __syncthreads();  // the order is known
}

// A warp lists a level's options. Returns this thread's share of the rows' negative slacks.
__device__ double list_options(const Case &c, const Findings &f, int64 at, double bound, double &least_nonzero) {
  const int lane = threadIdx.x % 32;
  double violation = 0;
  for (int level = threadIdx.x / 32; level < c.rows; level += blockDim.x / 32) {
    const int i = f.row_at(at)[level], first = level * (c.cols + 1);
    int count = 0;
    double lowest = 0;
    for (int j = lane - 1; j - lane < c.cols; j += 32) {
      const double slack = j < c.cols ? c.raw_slack(i, j) : INF;
      if (j < c.cols) least_nonzero = lower_nonzero(least_nonzero, j < 0 ? c.row_miss[i] : c.cost(i, j));
      lowest = fmin(lowest, slack);
      const unsigned kept = __ballot_sync(WHOLE_WARP, fmax(slack, 0.0) < bound);
      const int place = first + count + __popc(kept & ((1u << lane) - 1));
      if (kept >> lane & 1) f.option(at)[place] = j, f.option_slack(at)[place] = fmax(slack, 0.0);
      count += __popc(kept);
    }
    for (int apart = 16; apart; apart /= 2) lowest = fmin(lowest, __shfl_xor_sync(WHOLE_WARP, lowest, apart));
    if (lane == 0) f.n_options(at)[level] = count, violation -= lowest;
  }
  return violation;
}

// The block's size is always the same, so that the sums do not depend on the batch.
__global__ void __launch_bounds__(JUDGE_THREADS)
    judge_lists(const Padded padded, const Lists lists, const Findings f, const Rules rules,
                const Lines<const bool> is_legal, const Certificate out) {
  const int64 at = blockIdx.x;
  const Case c(padded, lists, at);
  const auto conclude = [&](Verdict verdict, double gap) {
    if (threadIdx.x == 0) *out.verdict(at) = verdict, *out.gap(at) = gap;
  };
  if (*lists.status(at) == ERROR) return conclude(UNCHECKED, nan(""));
  if (*lists.status(at) != OK || !*is_legal(at) || c.n_found < 1 || c.n_found > c.k) return conclude(FAILED, INF);

  const double inexact = rules.is_whole ? 0 : 1;
  const double *objective = f.objective(at), *missed = f.missed(at);
  const double *pairs = f.pair_size(at), *misses = f.miss_size(at);
  double most_excess = 0, pair_size = 0, miss_size = 0;
  bool is_misplaced = false;
  for (int entry = threadIdx.x; entry < c.n_found; entry += blockDim.x) {
    most_excess = fmax(most_excess, size_or_infinity(f.excess(at)[entry]));
    pair_size = fmax(pair_size, pairs[entry]), miss_size = fmax(miss_size, misses[entry]);
    if (entry == 0) continue;
    const bool differs = missed[entry] != missed[entry - 1];
    const double size = pairs[entry] + pairs[entry - 1] + (differs ? misses[entry] + misses[entry - 1] : 0);
    const double step_back = (objective[entry - 1] - objective[entry]) + (missed[entry - 1] - missed[entry]);
    is_misplaced |= step_back > inexact * SUM_ROUNDING * size;
  }
  double largest_dual = 0, violation = 0, least_nonzero = INF;
  for (int i = threadIdx.x; i < c.rows; i += blockDim.x) largest_dual = fmax(largest_dual, size_or_infinity(c.u[i]));
  for (int j = threadIdx.x; j < c.cols; j += blockDim.x) {
    largest_dual = fmax(largest_dual, size_or_infinity(c.v[j])), violation += fmax(c.v[j] - c.col_miss[j], 0.0);
    least_nonzero = lower_nonzero(least_nonzero, c.col_miss[j]);
  }
  most_excess = block_most(most_excess), pair_size = block_most(pair_size), miss_size = block_most(miss_size);
  largest_dual = block_most(largest_dual), is_misplaced = __syncthreads_or(is_misplaced);
  if (!(largest_dual + most_excess < (rules.is_whole ? LARGEST_EXACT : INF)) || is_misplaced)
    return conclude(FAILED, INF);
  const double toll = disorder_of(f.excess(at), c.n_found) +
                      inexact * (DUAL_ROUNDING * largest_dual + EXCESS_ROUNDING * most_excess);
  const double all_tolls = min(c.rows, 2 * c.cols) * toll, bound = c.n_found == c.k ? most_excess - all_tolls : INF;

  order_rows(c, f.first_change(at), f.row_at(at));
  violation = block_sum(violation + list_options(c, f, at, bound, least_nonzero));
  least_nonzero = block_least(least_nonzero);
  if (!(violation <= inexact * CLAIM_ROUNDING * largest_dual * (c.rows + c.cols))) return conclude(FAILED, INF);

  const double gap = violation + 3 * all_tolls, scale = pair_size + (rules.is_limited ? 0 : miss_size) + least_nonzero;
  if (threadIdx.x == 0) *f.bound(at) = bound, *f.toll(at) = toll;
  conclude(gap <= TOLERANCE * scale ? PROVED : CHECKED, gap);
}
