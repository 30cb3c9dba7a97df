// The certificate that cpu.py explains. It takes nothing from the solver but its answer.
//
// In `check_rows` a warp owns up to 32 rows, in the caller's orientation. In `judge` a block owns a problem,
// and sums in an order that depends on its size alone. findings is (problem, row), followed by an int for each
// problem and column.
// Under a cost limit, each problem's limit here is the level that cost_limit.cu found.
#include "../../_runtime/headers/warps.cuh"
#include "../problem/reductions.cuh"
#include "claims.cuh"

constexpr double TOLERANCE = FROM_PYTHON(lap.problem.limits.TOLERANCE);
constexpr int JUDGED_BY_WARP = FROM_PYTHON(lap.verify.cuda.JUDGED_BY_WARP);
constexpr int MOST_JUDGES = FROM_PYTHON(lap.verify.cuda.MOST_JUDGES);

struct Finding {
  double gap;       // infinite where the answer is malformed
  double smallest;  // the least nonzero |cost| in this row and some of its neighbours
};

// By how much a exceeds b. Integers are compared before they are rounded, and NaN counts as infinite.
__device__ __forceinline__ double excess(double a, double b) { return a <= b ? 0 : a - b < INF ? a - b : INF; }
__device__ __forceinline__ double excess(int64 a, int64 b) { return a <= b ? 0 : double(uint64(a) - uint64(b)); }

__device__ __forceinline__ bool is_sane(double dual) { return fabs(dual) < INF; }
__device__ __forceinline__ bool is_sane(int64 dual) { return dual >= -(1LL << 62) && dual <= 1LL << 62; }

// This works only for non-negative numbers, whose bit patterns sort in the same order as their values.
__device__ __forceinline__ double warp_most(double x) { return __longlong_as_double(~warp_min(~uint64(__double_as_longlong(x)))); }
__device__ __forceinline__ double warp_least(double x) { return __longlong_as_double(warp_min(uint64(__double_as_longlong(x)))); }

// The most that a row's dual may be beside one pair, given its cost with the sign that is minimised. In a proof of
// infeasibility, the duals of an allowed pair sum to at most 0.
template <class Cost, class W>
__device__ __forceinline__ W room(const Problem<Cost> &p, bool infeasible, W c, W col_dual) {
  return (infeasible && c < endless<W>() ? 0 : c - (p.limited ? p.limit : 0)) - col_dual;
}

// A warp checks `count` rows from `first`, at most 32, and reads four at a time.
template <class Cost, class W>
__device__ __forceinline__ void check_some_rows(const Batch<Cost> &batch, const Problem<Cost> &p, Claims<W> claims, Finding *findings,
                                                int first, int count) {
  const int status = claims.status[p.id], lane = threadIdx.x % 32;
  if (count <= 0 || status == ERROR) return;
  const int64 at = p.id * batch.rows + first + min(lane, count - 1);
  const W *v = claims.col_duals + p.id * batch.cols, given = claims.row_duals[at];
  const int col = claims.assignment[at];

  const bool infeasible = status == INFEASIBLE, negates = p.maximize && !infeasible;
  double violation = 0, smallest = INF;
  bool legal = true;
  for (int done = 0; done < count; done += 4) {
    const Cost *rows[4];
    W tightest[4];
#pragma unroll
    for (int k = 0; k < 4; k++) rows[k] = p.data + (first + min(done + k, count - 1)) * p.row_stride, tightest[k] = endless<W>();
    const auto check_columns = [&](auto &entries, auto &duals) {
#pragma unroll
      for (int k = 0; k < sizeof(entries) / sizeof(Cost); k++) {
        const W c = p.with_sign(widen(entries[k]));
        legal &= is_legal(c), tightest[k % 4] = least(tightest[k % 4], room(p, infeasible, c, duals[k / 4]));
        if (c != 0) smallest = least(smallest, fabs(double(c)));
      }
    };
    const auto read_columns = [&](int j, auto &entries, auto &duals) {
#pragma unroll
      for (int k = 0; k < sizeof(entries) / sizeof(Cost); k++) entries[k] = __ldg(rows[k % 4] + (j + k / 4 * 32) * p.col_stride);
#pragma unroll
      for (int k = 0; k < sizeof(duals) / sizeof(W); k++) duals[k] = negates ? -v[j + 32 * k] : v[j + 32 * k];
      check_columns(entries, duals);
    };
    int j = lane;
    for (; j - lane + 128 <= p.cols; j += 128) {
      Cost entries[16];
      W duals[4];
      read_columns(j, entries, duals);
    }
    for (; j < p.cols; j += 32) {
      Cost entries[4];
      W duals[1];
      read_columns(j, entries, duals);
    }
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const W dual = __shfl_sync(WHOLE_WARP, negates ? -given : given, min(done + k, count - 1));
      if (__all_sync(WHOLE_WARP, dual <= tightest[k])) continue;
      if (const double found = warp_most(excess(dual, tightest[k])); lane == done + k) violation = found;
    }
  }
  if (!__all_sync(WHOLE_WARP, legal) || (infeasible && violation > 0)) violation = INF;
  smallest = warp_least(smallest);
  if (lane >= count) return;
  if (col < -1 || col >= p.cols) {
    violation = INF;
  } else if (col >= 0) {
    violation += excess(p.signed_cost(first + lane, col) - (p.limited ? p.limit : 0) - p.with_sign(v[col]), p.with_sign(given));
  }
  findings[at] = {violation, smallest};
}

// A warp owns `share` rows.
template <class Cost>
__global__ void __launch_bounds__(128) check_rows(Batch<Cost> batch, Claims<Work<Cost>> claims, Finding *findings, int share) {
  const int spans = (batch.rows + 4 * share - 1) / (4 * share), first = (blockIdx.x % spans * 4 + threadIdx.x / 32) * share;
  const Problem<Cost> p(batch, blockIdx.x / spans);
  check_some_rows(batch, p, claims, findings, first, min(share, p.rows - first));
}

// One row's or column's share of the gap, or of the proof of infeasibility.
template <class Cost, class W>
__device__ void check_dual(const Problem<Cost> &p, bool infeasible, W dual, int matches, bool optional, bool shorter,
                           double &gap, double &size) {
  if (!is_sane(dual) || matches > !infeasible) gap = INF;
  if (infeasible) {
    if (dual != 0 && dual != (shorter ? 1 : -1)) gap = INF;
    size += dual;
    return;
  }
  size += fabs(double(dual));
  if (optional) gap += matches ? excess(p.with_sign(dual), W(0)) : fabs(double(dual));
  else if (!matches) gap = INF;
}

// With CHECKS_ROWS, this does the work of `check_rows` first, which saves small problems a launch.
template <class Cost, bool CHECKS_ROWS>
__global__ void __launch_bounds__(32 * MOST_JUDGES)
    judge(Batch<Cost> batch, Claims<Work<Cost>> claims, Finding *findings, int share, signed char *verdict, double *duality_gap, double *tolerances) {
  using W = Work<Cost>;
  const Problem<Cost> p(batch, blockIdx.x);
  const int status = claims.status[p.id];
  const bool infeasible = status == INFEASIBLE, tall = p.rows > p.cols;
  double gap = 0, duals = 0, sum = 0, scale = 0, smallest = INF, low = INF, count = 0;
  uint64 whole_sum = 0;
  const int threads = 32 * min(max(p.rows, p.cols) / JUDGED_BY_WARP + 1, MOST_JUDGES);
  const bool reads = status != ERROR && threadIdx.x < threads;
  for (int first = threadIdx.x / 32 * share; CHECKS_ROWS && first < p.rows; first += blockDim.x / 32 * share)
    check_some_rows(batch, p, claims, findings, first, min(share, p.rows - first));
  int *uses = reinterpret_cast<int *>(findings + gridDim.x * batch.rows) + p.id * batch.cols;
  for (int j = threadIdx.x; j < p.cols; j += blockDim.x) uses[j] = 0;
  __syncthreads();  // the findings are complete, and no column is in use
  for (int i = threadIdx.x; i < p.rows && reads; i += threads) {
    const int64 at = p.id * batch.rows + i;
    const int col = claims.assignment[at];
    gap += findings[at].gap, smallest = least(smallest, findings[at].smallest);
    check_dual(p, infeasible, claims.row_duals[at], col >= 0, p.limited || tall, !tall, gap, duals);
    if (col < 0 || col >= p.cols) continue;
    atomicAdd(uses + col, 1);
    const W c = p.signed_cost(i, col);
    sum += p.with_sign(c), scale += fabs(double(c)), low = least(low, double(c)), count++;
    if constexpr (IS_WHOLE<W>) whole_sum += p.with_sign(c);
  }
  __syncthreads();  // the uses are complete
  for (int j = threadIdx.x; j < p.cols && reads; j += threads)
    check_dual(p, infeasible, claims.col_duals[p.id * batch.cols + j], __ldcg(uses + j), p.limited || p.rows < p.cols, tall, gap, duals);
  gap = block_sum(gap), duals = block_sum(duals), sum = block_sum(sum), scale = block_sum(scale), count = block_sum(count);
  smallest = block_least(smallest), low = block_least(low);
  if constexpr (IS_WHOLE<W>) whole_sum = block_sum(whole_sum);
  if (threadIdx.x) return;

  const W objective = claims.objective[p.id];
  if (p.limited) smallest = count ? least(smallest, fabs(double(p.limit))) : 0;
  const double allowed = TOLERANCE * (scale + (smallest < INF ? smallest : 0));
  const double spread = count ? most((p.maximize ? -sum : sum) - count * low, 0.0) : 0;
  const double beside_offset = spread < 0x1p-10 * scale ? TOLERANCE * spread : INF;
  if (tolerances) tolerances[p.id] = IS_WHOLE<W> ? 0 : least(allowed, beside_offset + 0x1p-46 * scale);
  Verdict found = FAILED;
  if (status == ERROR) {
    found = UNCHECKED, gap = INF - INF;
  } else if (infeasible) {
    if (gap == 0 && duals > 0 && !p.limited && objective == p.with_sign(endless<W>())) found = PROVED;
  } else if (status != OK || !(gap < INF)) {
    gap = INF;
  } else if constexpr (IS_WHOLE<W>) {
    if (gap == 0 && uint64(objective) == whole_sum && fabs(sum - double(objective)) < 0x1p62) found = PROVED;
  } else if (fabs(sum - objective) <= allowed) {
    found = gap + 0x1p-51 * duals <= allowed ? PROVED : gap <= 0x1p-48 * duals ? CHECKED : FAILED;
    if (found == PROVED && gap > beside_offset + 0x1p-46 * (scale + duals))
      found = gap <= beside_offset + 0x1p-42 * (scale + duals) ? CHECKED : FAILED;
    if (found == CHECKED) gap += 0x1p-51 * duals;
  }
  verdict[p.id] = found, duality_gap[p.id] = gap;
}
