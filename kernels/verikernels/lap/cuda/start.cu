// The cold start of a problem that one block holds: rounds of bidding, and if those leave many rows free, duals
// by balancing and more rounds. Larger problems of independent costs are left to screen.cu and forest.cu, which
// are quicker on them.
//
// A block owns a problem. Shared memory holds 24 bytes a column (rounded up to 8 columns), 40 a row,
// 32 CHUNKS a thread, and the balancing's costs unless `held` has room for each block's.
// Limits: 1,024 rows, 33 to 256 CHUNKS columns.
#include "balancing.cuh"
#include "bidding.cuh"

constexpr int SMALL_ROWS = FROM_PYTHON(lap.problem.limits.SMALL_ROWS);
struct Tuning { int64 sweeps, rounds, tested_from, settled_share, prefetch, clocks; };
constexpr int TRIAL_ROUNDS = 4, FEW_FREE = 12;

// Asks for the whole matrix at once, so that the first round does not wait for memory at each of its steps.
template <class Cost>
__device__ __forceinline__ void prefetch(const Oriented<Cost> &p) {
  const int64 span = (p.n - 1) * p.row_stride + (p.m - 1) * p.col_stride;
  if (span >= min(p.n * p.m, 1 << 16)) return;
  for (int at = threadIdx.x * (128 / sizeof(Cost)); at < span; at += blockDim.x * (128 / sizeof(Cost)))
    asm volatile("prefetch.global.L2 [%0];" : : "l"(p.data + at));
}

template <class Cost, int CHUNKS>
__global__ void __launch_bounds__(CHUNKS > 2 ? 256 : 512)
    start(Batch<Cost> batch, Scratch scratch, int first_problem, unsigned short *held, int after_forests, Tuning tuning) {
  using W = Work<Cost>;
  extern __shared__ float4 memory[];
  __shared__ int outbid;
  const int n = batch.shorter + 3 & ~3, m = batch.longer + 7 & ~7;
  float *shares = reinterpret_cast<float *>(memory), *factors = shares + blockDim.x * 8 * CHUNKS;
  W *v = reinterpret_cast<W *>(factors + 4 * m), *lowest = v + m, *rise = lowest + n;
  int *col = reinterpret_cast<int *>(rise + n), *wanted = col + n, *queues = wanted + n;
  unsigned short *weights = held ? held + int64(blockIdx.x) * n * m : reinterpret_cast<unsigned short *>(queues + 2 * n);
  // Bidding and balancing take turns, so they can share memory.
  int *owner = reinterpret_cast<int *>(factors);
  float *drops = reinterpret_cast<float *>(rise);

  const int at = first_problem + blockIdx.x;
  const Oriented<Cost> p(batch, at);
  Progress &progress = scratch.progress[at];
  if (after_forests && __syncthreads_or(progress.started || progress.barred() || progress.rows_left(p.n) <= p.n / FEW_FREE)) return;
  for (int k = threadIdx.x; k < sizeof(Progress) / sizeof(int); k += blockDim.x) reinterpret_cast<int *>(&progress)[k] = 0;
  if (!after_forests && p.n > tuning.tested_from && !p.limited && !looks_structured(p)) return;

  Bidding<Cost> bidding{p, v, lowest, rise, owner, reinterpret_cast<unsigned *>(owner + m), col, wanted, queues, &outbid};
  for (int j = threadIdx.x; j < p.m; j += blockDim.x) v[j] = 0;
  uint64 *clocks = (uint64 *)tuning.clocks + 8 * at;
  if (!threadIdx.x) clocks[0] = clock64();
  if (tuning.prefetch) prefetch(p);
  bidding.start();
  bidding.template bid_and_settle<true>();
  bidding.vast |= p.needs_plain_search();
  if (!threadIdx.x) clocks[1] = clock64();
  int rounds = 0;
  if (!bidding.illegal && !bidding.vast) {
    // Where every column must be taken, further rounds cannot free the way for the last third of the rows.
    if (p.has_spares()) bidding.bid_until(TRIAL_ROUNDS);
    if (bidding.n_free > max(p.n / FEW_FREE, 4)) {
      Balancing<Cost, CHUNKS>{p, v, lowest, factors + m, factors + 2 * m, factors + 3 * m, factors, drops, shares, weights}.find_duals(tuning.sweeps, clocks);
      rounds = bidding.round;
      bidding.start();
    }
    bidding.bid_until(1);
    if (!threadIdx.x) clocks[5] = clock64();
    bidding.bid_until(tuning.rounds);
    if (!threadIdx.x) clocks[6] = clock64();
  }

  const Workspace<W> work(scratch, batch, at);
  for (int j = threadIdx.x; j < p.m; j += blockDim.x) work.v[j] = work.start_v[j] = v[j];
  for (int i = threadIdx.x; i < p.n; i += blockDim.x) work.col[i] = work.start_col[i] = col[i], work.floor[i] = -endless<W>();
  if (threadIdx.x) return;
  progress.illegal = bidding.illegal, progress.vast = bidding.vast, progress.n_steps = rounds + bidding.round;
  progress.started = 1, progress.settled = after_forests || p.n <= tuning.tested_from || bidding.n_free * tuning.settled_share <= p.n;
  if (progress.settled) progress.free_rows[0] = bidding.n_free;
}
