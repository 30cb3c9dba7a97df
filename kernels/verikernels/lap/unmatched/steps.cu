// The steps before and after the plain solver, which solve.py explains. cpu.py does the same on the CPU.
//
// In `find_losses` a warp owns `share` rows. In `restore` a warp owns a problem, and sums in a fixed order.
// Unmatched costs, duals and `taken` are (problem, row) or (problem, column), at the batch's widths.
#include "../problem/unmatched.cuh"

constexpr double LEAST_CAP = FROM_PYTHON(lap.problem.limits.LEAST_CAP);

// An illegal cost gives an illegal loss.
template <class Cost>
__global__ void __launch_bounds__(128)
    find_losses(Batch<Cost> batch, Batch<Work<Cost>> losses, const Work<Cost> *a, const Work<Cost> *b, int share) {
  using W = Work<Cost>;
  const int spans = (batch.rows + 4 * share - 1) / (4 * share);
  const int first = (blockIdx.x % spans * 4 + threadIdx.x / 32) * share;
  const Problem<Cost> p(batch, blockIdx.x / spans);
  const Problem<W> target(losses, blockIdx.x / spans);
  for (int i = first; i < min(first + share, p.rows); i++)
    for (int j = threadIdx.x % 32; j < p.cols; j += 32) {
      const W c = p.signed_cost(i, j);
      W loss = is_legal(c) ? 0 : -endless<W>();
      if (is_legal(c) && c != endless<W>()) loss = least(c - a[p.id * batch.rows + i] - b[p.id * batch.cols + j], W(0));
      const_cast<W *>(target.data)[i * target.row_stride + j * target.col_stride] = loss;
    }
}

// One side's unmatched costs: the caller's, the nearer ones, and those that the losses were found with.
template <class W>
struct Side {
  const W *given, *near, *used;
};

// What one lane has seen of the unmatched costs. The sizes are those of the used ones.
template <class W>
struct Tally {
  W left = 0;
  double left_size = 0, subtracted = 0, most_left = 0, most_subtracted = 0, peak = 0;
  bool holds = true, is_infeasible = false, is_vast = false;

  __device__ void add(const Side<W> &side, int64 at, bool matched) {
    const W given = side.given[at];
    const double size = fabs(double(side.used[at]));
    peak = most(peak, size_of(given)), is_vast |= must_match(side.near[at]);
    if (matched) {
      subtracted += size, most_subtracted = most(most_subtracted, size);
    } else {
      left += must_match(given) ? 0 : given, left_size += size, most_left = most(most_left, size);
      holds &= side.used[at] == side.near[at], is_infeasible |= must_match(given);
    }
  }
};

template <class Cost>
__global__ void __launch_bounds__(32)
    restore(Batch<Cost> batch, Side<Work<Cost>> a, Side<Work<Cost>> b, int *assignment, Work<Cost> *u, Work<Cost> *v,
            Work<Cost> *objective, signed char *status, Work<Cost> *paid, double *advice, bool *taken) {
  using W = Work<Cost>;
  const Problem<Cost> p(batch, blockIdx.x);
  const int64 first_row = p.id * batch.rows, first_col = p.id * batch.cols;
  const bool is_solved = status[p.id] == OK;
  assignment += first_row, u += first_row, v += first_col, taken += first_col;

  // A square problem's duals are fixed only up to a shift, and those of both sides must be at most 0.
  W shift = -endless<W>();
  for (int j = threadIdx.x; j < p.cols; j += 32) shift = most(shift, v[j]), taken[j] = false;
  shift = p.rows == p.cols ? most_of_warp(shift) : 0;
  __syncwarp();  // All duals are read and all marks cleared before any lane sets one.

  Tally<W> tally;
  W total = 0;
  double rough = 0, scale = 0, low = INF, dearest = 0, count = 0;
  for (int i = threadIdx.x; i < p.rows; i += 32) {
    const int j = assignment[i];
    const W c = j >= 0 ? p.signed_cost(i, j) : 0;
    const bool gains = j >= 0 && c - a.used[first_row + i] - b.used[first_col + j] < 0;
    if (gains) {
      const W dual = least(v[j] - shift, W(0)) + b.used[first_col + j];
      u[i] = p.with_sign(c - dual), v[j] = p.with_sign(dual), taken[j] = true;
      total = wrapping_sum(total, c), rough += c, scale += fabs(double(c)), count++;
      low = least(low, double(c)), dearest = most(dearest, fabs(double(c)));
    } else {
      assignment[i] = -1, u[i] = p.with_sign(a.used[first_row + i]);
    }
    tally.add(a, first_row + i, gains);
  }
  __syncwarp();  // The marks are set before they are read.
  for (int j = threadIdx.x; j < p.cols; j += 32) {
    if (!taken[j]) v[j] = p.with_sign(b.used[first_col + j]);
    tally.add(b, first_col + j, taken[j]);
  }

  total = sum_of_warp(total), rough = sum_of_warp(rough), count = sum_of_warp(count);
  low = -most_of_warp(-low), dearest = most_of_warp(dearest);
  const W left = sum_of_warp(tally.left);
  const double left_size = sum_of_warp(tally.left_size), subtracted = sum_of_warp(tally.subtracted);
  const double most_subtracted = most_of_warp(tally.most_subtracted), peak = most_of_warp(tally.peak);
  const double spread = count ? most(rough - count * low, 0.0) : 0, excess = spread + left_size;
  scale = sum_of_warp(scale) + left_size;
  const double tolerance = excess < 0x1p-10 * scale ? TOLERANCE * excess + 0x1p-46 * scale : TOLERANCE * scale;
  // A dual need be no larger than a path's cost, and the matched costs' spread stands in for that.
  const double cap = most(2 * (dearest + most_of_warp(tally.most_left) + spread), LEAST_CAP);
  const bool holds = __all_sync(WHOLE_WARP, tally.holds), is_vast = __any_sync(WHOLE_WARP, tally.is_vast);
  Status ending = __any_sync(WHOLE_WARP, tally.is_infeasible) ? INFEASIBLE : OK;
  if (!is_solved || is_vast || (IS_WHOLE<W> && fabs(rough) > 0x1p62)) ending = ERROR;

  if (ending != OK) {
    for (int i = threadIdx.x; i < p.rows; i += 32) u[i] = 0, assignment[i] = ending == ERROR ? -1 : assignment[i];
    for (int j = threadIdx.x; j < p.cols; j += 32) v[j] = 0;
    total = ending == INFEASIBLE ? endless<W>() : endless<W>() - endless<W>();
  }
  if (threadIdx.x) return;
  const bool is_coarse = !IS_WHOLE<W> && ending == OK && 0x1p-48 * subtracted > tolerance && 2 * cap < most_subtracted;
  advice[2 * p.id] = may_be_far<W>(peak, dearest), advice[2 * p.id + 1] = !holds ? -1 : is_coarse ? cap : 0;
  objective[p.id] = p.with_sign(total), paid[p.id] = ending == OK ? p.with_sign(left) : 0, status[p.id] = ending;
}
