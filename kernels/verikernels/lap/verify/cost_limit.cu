// The certificate's part for a cost limit, which cost_limit.py explains.
//
// A block owns a problem, in the caller's orientation. `level_of` runs before certificate.cu, and `check_limit`
// after it, on answers that are well formed. In its searches a thread owns every blockDim-th column.
#include "../../_runtime/headers/pauses.cuh"
#include "../problem/reductions.cuh"
#include "claims.cuh"

constexpr int NOWHERE = 0x7fffffff;

// The limit that the duals belong to, from the first of the dearest matched pairs.
template <class Cost>
__global__ void __launch_bounds__(512) level_of(Batch<Cost> batch, Claims<Work<Cost>> claims, Work<Cost> *levels) {
  using W = Work<Cost>;
  const Problem<Cost> p(batch, blockIdx.x);
  const int *assignment = claims.assignment + p.id * batch.rows;
  W own = -endless<W>();
  int row = NOWHERE;
  for (int i = threadIdx.x; i < p.rows; i += blockDim.x)
    if (const int j = assignment[i]; j >= 0 && j < p.cols && p.signed_cost(i, j) > own) own = p.signed_cost(i, j), row = i;
  const W dearest = block_most(own);
  row = block_least(own == dearest ? row : NOWHERE);
  if (threadIdx.x) return;
  levels[p.id] = p.limit;
  if (row == NOWHERE) return;
  const W u = claims.row_duals[p.id * batch.rows + row], v = claims.col_duals[p.id * batch.cols + assignment[row]];
  if constexpr (IS_WHOLE<W>) {
    const W level = uint64(dearest) - (p.maximize ? 0 - uint64(u) - uint64(v) : uint64(u) + uint64(v));
    if (level < p.limit && level >= -LARGEST_INTEGER) levels[p.id] = level;
  } else {
    const W level = dearest - p.with_sign(u + v);
    if (p.limit - level > 0x1p-51 * (fabs(dearest) + fabs(u) + fabs(v))) levels[p.id] = level;
  }
}

template <class Cost>
struct LimitCheck {
  using W = Work<Cost>;
  enum State { UNSEEN, SEEN, SETTLED };
  const Problem<Cost> &p;
  const int *assignment;
  const W *u, *v;
  W *label;  // by column: a distance, or a price
  W *paid;   // by row
  int *owner, *state;

  __device__ __forceinline__ void offer_row(int i, W level, W reach) {
    const W room = p.limit - level, dual = p.with_sign(u[i]);
    for (int j = threadIdx.x; j < p.cols; j += blockDim.x) {
      const W c = p.signed_cost(i, j);
      if (c >= p.limit || state[j] == SETTLED) continue;
      const W reduced = most(c - level - dual - p.with_sign(v[j]), W(0));
      // Integers stop at the room, which keeps them within int64.
      const W offer = IS_WHOLE<W> ? least(reach + least(reduced, room), room) : reach + reduced;
      label[j] = state[j] == SEEN ? least(label[j], offer) : offer, state[j] = SEEN;
    }
  }

  // The least that one more pair would gain under the limit, and the most.
  __device__ __forceinline__ void shortfall(W level, double &at_least, double &at_most) {
    for (int i = 0; i < p.rows; i++)
      if (assignment[i] < 0) offer_row(i, level, 0);
    for (int steps = 1;; steps++) {
      W low = endless<W>();
      int near = NOWHERE;
      for (int j = threadIdx.x; j < p.cols; j += blockDim.x)
        if (state[j] == SEEN && (near == NOWHERE || label[j] < low)) low = label[j], near = j;
      const W reach = block_least(low);
      near = block_least(low == reach ? near : NOWHERE);
      if (near == NOWHERE) return;
      if (owner[near] < 0) {
        const double gain = IS_WHOLE<W> && p.limit > LARGEST_INTEGER ? INF : double(p.limit - level - reach);
        const double rounding = IS_WHOLE<W> ? 0 : 0x1p-50 * steps * reach;
        at_least = gain - rounding, at_most = most(gain + rounding, 0.0);
        return;
      }
      if (near % blockDim.x == threadIdx.x) state[near] = SETTLED;
      offer_row(owner[near], level, reach);
    }
  }

  // One sweep of the search for an exchange of pairs, or a pair to drop, that gains over `tolerance`. Returns
  // whether the prices rose. If they still do after as many sweeps as a path can have pairs, a cycle gains.
  __device__ __forceinline__ bool raise_prices(double tolerance, bool &gains) {
    W highest = -endless<W>();
    for (int i = threadIdx.x; i < p.rows; i += blockDim.x)
      if (const int j = assignment[i]; j >= 0) paid[i] = p.signed_cost(i, j) + label[j], highest = most(highest, paid[i]);
    highest = block_most(highest);
    bool changed = false;
    gains = highest - p.limit > tolerance;
    for (int j = threadIdx.x; j < p.cols; j += blockDim.x)
      for (int i = 0; i < p.rows; i++)
        if (const W saving = (assignment[i] >= 0 ? paid[i] : highest) - p.signed_cost(i, j); saving > label[j] + tolerance)
          label[j] = saving, changed = true, gains |= owner[j] < 0;
    gains = __syncthreads_or(gains);
    return __syncthreads_or(changed);
  }

  // Fills `owner`, and returns how many more pairs there could be.
  __device__ __forceinline__ int missing_pairs() {
    for (int j = threadIdx.x; j < p.cols; j += blockDim.x) owner[j] = -1, state[j] = UNSEEN;
    __syncthreads();  // no column has an owner, and every thread has read the verdict
    int matched = 0;
    for (int i = threadIdx.x; i < p.rows; i += blockDim.x)
      if (assignment[i] >= 0) owner[assignment[i]] = i, matched++;
    return min(p.rows, p.cols) - block_sum(matched);
  }
};

// `workspace` has 16 batch.cols + 8 batch.rows bytes a problem.
template <class Cost>
__global__ void __launch_bounds__(512) check_limit(Batch<Cost> batch, Claims<Work<Cost>> claims, const Work<Cost> *levels,
                                                   const double *tolerances, char *workspace, signed char *verdict, double *duality_gap,
                                                   Pauses pauses) {
  Pause pause(pauses);
  if (pause.is_done()) return;
  using W = Work<Cost>;
  const Problem<Cost> p(batch, blockIdx.x);
  const W level = levels[p.id];
  int found = verdict[p.id];
  if (found != CHECKED && (found != PROVED || level == p.limit)) return;
  W *label = reinterpret_cast<W *>(workspace + p.id * (16 * batch.cols + 8 * batch.rows));
  int *owner = reinterpret_cast<int *>(label + p.cols + p.rows), *state = owner + p.cols;
  const int *assignment = claims.assignment + p.id * batch.rows;
  LimitCheck<Cost> check{p, assignment, claims.row_duals + p.id * batch.rows, claims.col_duals + p.id * batch.cols,
                         label, label + p.cols, owner, state};
  const double tolerance = tolerances[p.id];
  double at_least = 0, at_most = 0;
  int sweep = 0;
  if (pause.resumes()) {
    pause.restore(nullptr, found, at_most, sweep);
  } else {
    const int missing = check.missing_pairs();
    if (missing && level < p.limit) check.shortfall(level, at_least, at_most);
    at_most *= missing;
    if (at_most > tolerance) found = at_least > tolerance ? FAILED : CHECKED;
    for (int j = threadIdx.x; j < p.cols; j += blockDim.x) label[j] = 0;
    __syncthreads();  // the prices are clear
  }
  for (bool rose = true, gains; !IS_WHOLE<W> && found == CHECKED && rose; sweep++) {
    if (pause.is_due()) {
      pause.save(nullptr, found, at_most, sweep);
      return;
    }
    rose = check.raise_prices(tolerance, gains);
    if (gains || (rose && sweep > min(p.rows, p.cols))) found = FAILED;
  }
  if (threadIdx.x == 0) verdict[p.id] = found, duality_gap[p.id] += at_most;
}
