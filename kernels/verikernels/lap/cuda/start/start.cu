// The cold start of a problem that one block holds: rounds of bidding, and if those leave many rows free, duals
// by balancing and more rounds. dense.cu matches the few rows that are then left.
//
// Shared memory holds 22 bytes a column and 16 a row, with the columns rounded up to 8 and the rows to 4. After
// those come either the bidding's 16 bytes a row, or the balancing's 16 CHUNKS a thread and its weights. The
// weights lie in `held` instead, if that is given. Limits: 1,024 rows, and 33 to 256 CHUNKS columns.
#include "balancing.cuh"
#include "bidding.cuh"
#include "structure.cuh"

enum Turn { FROM_PYTHON(lap.cuda.start.launch.Turn) };
constexpr int TRIAL_ROUNDS = 4, ROUNDS = 6;

// Whether balancing costs less than shortest paths for these free rows. After bidding their paths are short, and
// after forests long.
__device__ __forceinline__ bool are_many(int n_free, int n, bool after_forests) {
  return n_free > (after_forests ? max(n / 128, 3) : max(n / 12, 4));
}

template <class Cost, int CHUNKS>
__global__ void __launch_bounds__(512) start(Batch<Cost> batch, Scratch scratch, int first_problem, Bfloat *held, int turn) {
  using W = Work<Cost>;
  const int at = first_problem + blockIdx.x;
  const Oriented<Cost> p(batch, at);
  Progress &progress = scratch.progress[at];
  if (turn == AFTER_FORESTS && __syncthreads_or(progress.barred() || !are_many(progress.rows_left(p.n), p.n, true))) return;
  for (int k = threadIdx.x; k < sizeof(Progress) / sizeof(int); k += blockDim.x) reinterpret_cast<int *>(&progress)[k] = 0;
  if (turn == BEFORE_FORESTS && !looks_structured(p)) return;

  extern __shared__ Run memory[];
  __shared__ int outbid;
  const int n = batch.shorter + 3 & ~3, m = batch.longer + 7 & ~7;
  W *v = reinterpret_cast<W *>(memory), *lowest = v + m, *rise = lowest + n;
  Bfloat *factors = reinterpret_cast<Bfloat *>(rise + n);
  // Bidding and balancing take turns with `rise`, and with all that follows.
  float *prices = reinterpret_cast<float *>(factors + m), *drops = reinterpret_cast<float *>(rise);
  Bfloat *shares = reinterpret_cast<Bfloat *>(prices + 3 * m);
  Bfloat *weights = held ? held + int64(blockIdx.x) * n * m : shares + blockDim.x * 8 * CHUNKS;
  int *owner = reinterpret_cast<int *>(prices), *col = owner + 3 * m;

  Bidding<Cost> bidding{p, v, lowest, rise, owner, reinterpret_cast<unsigned *>(owner + m), col, col + n, col + 2 * n, &outbid};
  for (int j = threadIdx.x; j < p.m; j += blockDim.x) v[j] = 0;
  bidding.start();
  bidding.template bid_and_settle<true>();
  bidding.vast |= p.needs_plain_search();
  int rounds = 0;
  if (!bidding.illegal && !bidding.vast) {
    // Where every column must be taken, further rounds would still leave too many rows.
    if (p.has_spares()) bidding.bid_until(TRIAL_ROUNDS);
    if (are_many(bidding.n_free, p.n, false)) {
      const Schedule schedule(p.n, p.m, turn != ALONE || looks_structured(p));
      Balancing<Cost, CHUNKS>{p, v, lowest, prices, prices + m, prices + 2 * m, drops, factors, shares, weights}.find_duals(schedule);
      rounds = bidding.round;
      bidding.start();
    }
    bidding.bid_until(ROUNDS);
  }

  const Workspace<W> work(scratch, batch, at);
  for (int j = threadIdx.x; j < p.m; j += blockDim.x) work.v[j] = work.start_v[j] = v[j];
  for (int i = threadIdx.x; i < p.n; i += blockDim.x) work.col[i] = work.start_col[i] = col[i];
  if (threadIdx.x) return;
  progress.illegal = bidding.illegal, progress.vast = bidding.vast, progress.n_steps = rounds + bidding.round;
  progress.started = 1, progress.free_rows[0] = bidding.n_free;
}
