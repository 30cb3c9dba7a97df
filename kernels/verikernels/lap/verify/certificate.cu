// The certificate that cpu.py explains. It takes nothing from the solver but its answer.
//
// In `check_rows` a warp owns up to 32 rows, in the caller's orientation. In `judge` a warp owns a problem,
// and sums in a fixed order. findings is (problem, row), and uses is (problem, column), zero at first.
// Under a cost limit, each problem's limit here is the level that cost_limit.cu found.
#include "../../_runtime/headers/warps.cuh"
#include "claims.cuh"

constexpr double TOLERANCE = FROM_PYTHON(lap.problem.limits.TOLERANCE);

struct Finding {
  double gap;       // infinite where the answer is malformed
  double smallest;  // the least nonzero |cost| in this row and some of its neighbours
};

__device__ __forceinline__ double across(double x, int apart) { return __shfl_xor_sync(WHOLE_WARP, x, apart); }

// By how much a exceeds b. Integers are compared before they are rounded, and NaN counts as infinite.
__device__ __forceinline__ double excess(double a, double b) { return a <= b ? 0 : a - b < INF ? a - b : INF; }
__device__ __forceinline__ double excess(int64 a, int64 b) { return a <= b ? 0 : double(uint64(a) - uint64(b)); }

__device__ __forceinline__ bool is_sane(double dual) { return fabs(dual) < INF; }
__device__ __forceinline__ bool is_sane(int64 dual) { return dual >= -(1LL << 62) && dual <= 1LL << 62; }

// This works only for non-negative numbers, whose bit patterns sort in the same order as their values.
__device__ __forceinline__ double warp_most(double x) { return __longlong_as_double(~warp_min(~uint64(__double_as_longlong(x)))); }
__device__ __forceinline__ double warp_least(double x) { return __longlong_as_double(warp_min(uint64(__double_as_longlong(x)))); }

// How far one pair breaks the certificate, given its cost with the sign that is minimised.
template <class Cost, class W>
__device__ __forceinline__ double check_pair(const Problem<Cost> &p, bool infeasible, W c, W row_dual, W col_dual) {
  if (!is_legal(c)) return INF;
  if (c == endless<W>()) return 0;
  if (infeasible) return row_dual + col_dual <= 0 ? 0 : INF;
  return excess(p.with_sign(row_dual), c - (p.limited ? p.limit : 0) - p.with_sign(col_dual));
}

// A warp owns `share` rows, and reads four at a time.
template <class Cost>
__global__ void __launch_bounds__(128)
    check_rows(Batch<Cost> batch, Claims<Work<Cost>> claims, Finding *findings, int *uses, int share) {
  using W = Work<Cost>;
  const int spans = (batch.rows + 4 * share - 1) / (4 * share), lane = threadIdx.x % 32;
  const int first = (blockIdx.x % spans * 4 + threadIdx.x / 32) * share;
  const Problem<Cost> p(batch, blockIdx.x / spans);
  const int status = claims.status[p.id], count = min(share, p.rows - first);
  if (count <= 0 || status == ERROR) return;
  const int64 at = p.id * batch.rows + first + min(lane, count - 1);
  const W *v = claims.col_duals + p.id * batch.cols, given = claims.row_duals[at];
  const int col = claims.assignment[at];

  double violation = 0, smallest = INF;
  for (int done = 0; done < count; done += 4) {
    const Cost *rows[4];
    W duals[4];
    double worst[4] = {};
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const int r = min(done + k, count - 1);
      rows[k] = p.data + (first + r) * p.row_stride, duals[k] = __shfl_sync(WHOLE_WARP, given, r);
    }
    for (int j = lane; j < p.cols; j += 32) {
      W c[4];
#pragma unroll
      for (int k = 0; k < 4; k++) c[k] = p.with_sign(widen(__ldg(rows[k] + j * p.col_stride)));
#pragma unroll
      for (int k = 0; k < 4; k++) {
        worst[k] = most(worst[k], check_pair(p, status == INFEASIBLE, c[k], duals[k], v[j]));
        if (c[k] != 0) smallest = least(smallest, fabs(double(c[k])));
      }
    }
#pragma unroll
    for (int k = 0; k < 4; k++)
      if (const double found = warp_most(worst[k]); lane == done + k) violation = found;
  }
  smallest = warp_least(smallest);
  if (lane >= count) return;
  if (col < -1 || col >= p.cols) {
    violation = INF;
  } else if (col >= 0) {
    atomicAdd(uses + p.id * batch.cols + col, 1);
    violation += excess(p.signed_cost(first + lane, col) - (p.limited ? p.limit : 0) - p.with_sign(v[col]), p.with_sign(given));
  }
  findings[at] = {violation, smallest};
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

template <class Cost>
__global__ void judge(Batch<Cost> batch, Claims<Work<Cost>> claims, const Finding *findings, const int *uses,
                      signed char *verdict, double *duality_gap, double *tolerances) {
  using W = Work<Cost>;
  const Problem<Cost> p(batch, blockIdx.x);
  const int status = claims.status[p.id];
  const bool infeasible = status == INFEASIBLE, tall = p.rows > p.cols;
  double gap = 0, duals = 0, sum = 0, scale = 0, smallest = INF, low = INF, count = 0;
  uint64 whole_sum = 0;
  for (int i = threadIdx.x; i < p.rows && status != ERROR; i += 32) {
    const int64 at = p.id * batch.rows + i;
    const int col = claims.assignment[at];
    gap += findings[at].gap, smallest = least(smallest, findings[at].smallest);
    check_dual(p, infeasible, claims.row_duals[at], col >= 0, p.limited || tall, !tall, gap, duals);
    if (col < 0 || col >= p.cols) continue;
    const W c = p.signed_cost(i, col);
    sum += p.with_sign(c), scale += fabs(double(c)), low = least(low, double(c)), count++;
    if constexpr (IS_WHOLE<W>) whole_sum += p.with_sign(c);
  }
  for (int j = threadIdx.x; j < p.cols && status != ERROR; j += 32) {
    const int64 at = p.id * batch.cols + j;
    check_dual(p, infeasible, claims.col_duals[at], uses[at], p.limited || p.rows < p.cols, tall, gap, duals);
  }
  for (int apart = 16; apart; apart /= 2) {
    gap += across(gap, apart), duals += across(duals, apart), sum += across(sum, apart);
    scale += across(scale, apart), smallest = least(smallest, across(smallest, apart));
    low = least(low, across(low, apart)), count += across(count, apart);
    whole_sum += __shfl_xor_sync(WHOLE_WARP, whole_sum, apart);
  }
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
