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
struct Tuning { int64 sweeps, rounds, tested_from, settled_share; };
constexpr int TRIAL_ROUNDS = 4, FEW_FREE = 12;

template <class Cost, int CHUNKS>
__global__ void __launch_bounds__(CHUNKS > 2 ? 256 : 512)
    start(Batch<Cost> batch, Scratch scratch, int first_problem, unsigned short *held, Tuning tuning) {
  using W = Work<Cost>;
  extern __shared__ float4 memory[];
  __shared__ int outbid;
  const int n = batch.shorter + 1 & ~1, m = batch.longer + 7 & ~7;
  float *shares = reinterpret_cast<float *>(memory), *prices = shares + blockDim.x * 8 * CHUNKS, *steps = prices + m;
  W *v = reinterpret_cast<W *>(steps + m), *lowest = v + m, *rise = lowest + n;
  int *owner = reinterpret_cast<int *>(rise + n), *col = owner + 2 * m, *wanted = col + n, *queues = wanted + n;
  float *levels = reinterpret_cast<float *>(queues + 2 * n), *drops = levels + n;
  unsigned short *halves = held ? held + int64(blockIdx.x) * n * m : reinterpret_cast<unsigned short *>(drops + n);

  const int at = first_problem + blockIdx.x;
  const Oriented<Cost> p(batch, at);
  Progress &progress = scratch.progress[at];
  for (int k = threadIdx.x; k < sizeof(Progress) / sizeof(int); k += blockDim.x) reinterpret_cast<int *>(&progress)[k] = 0;
  if (p.n > tuning.tested_from && !p.limited && !looks_structured(p)) return;

  Bidding<Cost> bidding{p, v, lowest, rise, owner, reinterpret_cast<unsigned *>(owner + m), col, wanted, queues, &outbid};
  for (int j = threadIdx.x; j < p.m; j += blockDim.x) v[j] = 0;
  bidding.start();
  bidding.template bid_and_settle<true>();
  bidding.vast |= p.needs_plain_search();
  int rounds = 0;
  if (!bidding.illegal && !bidding.vast) {
    // Where every column must be taken, further rounds cannot free the way for the last third of the rows.
    if (p.has_spares()) bidding.bid_until(TRIAL_ROUNDS);
    if (bidding.n_free > max(p.n / FEW_FREE, 4)) {
      Balancing<Cost, CHUNKS>{p, v, lowest, prices, steps, levels, drops, shares, halves}.find_duals(tuning.sweeps);
      rounds = bidding.round;
      bidding.start();
    }
    bidding.bid_until(tuning.rounds);
  }

  const Workspace<W> work(scratch, batch, at);
  for (int j = threadIdx.x; j < p.m; j += blockDim.x) work.v[j] = work.start_v[j] = v[j];
  for (int i = threadIdx.x; i < p.n; i += blockDim.x) work.col[i] = work.start_col[i] = col[i], work.floor[i] = -endless<W>();
  if (threadIdx.x) return;
  progress.illegal = bidding.illegal, progress.vast = bidding.vast, progress.n_steps = rounds + bidding.round;
  progress.started = 1, progress.settled = p.n <= tuning.tested_from || bidding.n_free * tuning.settled_share <= p.n;
  if (progress.settled) progress.free_rows[0] = bidding.n_free;
}
