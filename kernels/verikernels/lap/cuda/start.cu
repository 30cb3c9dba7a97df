// The cold start of a problem that one block holds: rounds of bidding, and if those leave many rows free, duals
// by balancing and more rounds. Larger problems of independent costs are left to screen.cu and forest.cu, which
// are quicker on them.
//
// A block owns a problem. Shared memory holds 24 bytes a column (rounded up to 8 columns), 40 a row,
// 32 CHUNKS a thread, and the balancing's costs unless `held` has room for each block's.
// Limits: 1,024 rows, 33 to 256 CHUNKS columns.
#include "balancing.cuh"
#include "bidding.cuh"
#include "structure.cuh"

enum Turn { ALONE, BEFORE_FORESTS, AFTER_FORESTS };
struct Tuning { int64 pace, rounds, few, prefetch, clocks; };
constexpr int TRIAL_ROUNDS = 4, FEW_FREE = 12;

// Asks for the whole matrix at once, so that the first round does not wait for memory at each of its steps.
template <class Cost>
__device__ __forceinline__ void prefetch(const Oriented<Cost> &p) {
  const int64 span = (p.n - 1) * p.row_stride + (p.m - 1) * p.col_stride;
  if (span >= min(p.n * p.m, 1 << 16)) return;
  for (int at = threadIdx.x * (128 / sizeof(Cost)); at < span; at += blockDim.x * (128 / sizeof(Cost)))
    asm volatile("prefetch.global.L2 [%0];" : : "l"(p.data + at));
}

template <class Cost, int CHUNKS, int THREADS, int BLOCKS>
__global__ void __launch_bounds__(THREADS, BLOCKS)
    start(Batch<Cost> batch, Scratch scratch, int first_problem, Bfloat *held, int turn, Tuning tuning) {
  using W = Work<Cost>;
  const int at = first_problem + blockIdx.x;
  const Oriented<Cost> p(batch, at);
  Progress &progress = scratch.progress[at];
  if (turn == AFTER_FORESTS && __syncthreads_or(progress.barred() || progress.rows_left(p.n) <= p.n / tuning.few)) return;
  for (int k = threadIdx.x; k < sizeof(Progress) / sizeof(int); k += blockDim.x) reinterpret_cast<int *>(&progress)[k] = 0;
  if (turn == BEFORE_FORESTS && !looks_structured(p)) return;

  extern __shared__ Run memory[];
  __shared__ int outbid;
  const int n = batch.shorter + 3 & ~3, m = batch.longer + 7 & ~7;
  W *v = reinterpret_cast<W *>(memory), *lowest = v + m, *rise = lowest + n;
  Bfloat *factors = reinterpret_cast<Bfloat *>(rise + n);
  // Bidding and balancing take turns with the rest, and with `rise`.
  float *prices = reinterpret_cast<float *>(factors + m), *drops = reinterpret_cast<float *>(rise);
  Bfloat *shares = reinterpret_cast<Bfloat *>(prices + 3 * m);
  Bfloat *weights = held ? held + int64(blockIdx.x) * n * m : shares + blockDim.x * 8 * CHUNKS;
  int *owner = reinterpret_cast<int *>(prices), *col = owner + 3 * m;

  Bidding<Cost> bidding{p, v, lowest, rise, owner, reinterpret_cast<unsigned *>(owner + m), col, col + n, col + 2 * n, &outbid};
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
    // Where every column must be taken, further rounds would still leave too many rows.
    if (p.has_spares()) bidding.bid_until(TRIAL_ROUNDS);
    if (bidding.n_free > max(p.n / FEW_FREE, 4)) {
      const Schedule schedule(p.n, turn != ALONE || looks_structured(p), tuning.pace / 100.0f);
      Balancing<Cost, CHUNKS>{p, v, lowest, prices, prices + m, prices + 2 * m, drops, factors, shares, weights}.find_duals(schedule, clocks);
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
  for (int i = threadIdx.x; i < p.n; i += blockDim.x) work.col[i] = work.start_col[i] = col[i];
  if (threadIdx.x) return;
  progress.illegal = bidding.illegal, progress.vast = bidding.vast, progress.n_steps = rounds + bidding.round;
  progress.started = 1, progress.free_rows[0] = bidding.n_free;
}
