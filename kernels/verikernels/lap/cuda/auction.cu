// Duals close to the optimal ones, for a large problem that candidates did not settle: Bertsekas's auction
// with epsilon scaling, in which all free rows bid at once. Rows of zero costs make the problem square. Under
// these duals, candidates do suit it. The matching is thrown away, and what follows is exact whatever duals
// it starts from, so a phase stops while a few rows are still free.
//
// Each cost gets noise of the size of epsilon. Without it, rows that agree on the best column, as under
// costs of low rank, would all bid for that one, and a round would match a single row.
//
// A problem's team is any number of blocks of a cooperative launch. A block makes one row's bid at a time,
// and a thread settles one. A round reads only the round before, and the highest bid wins, then the highest
// row, so the outcome depends on neither timing nor the team's size. Limits: 2^24 rows, 2^16 rounds.
#include "oriented.cuh"
#include "../../_runtime/headers/pauses.cuh"
#include "../../_runtime/headers/team.cuh"

constexpr int WARPS = 8;
// A bid is (round, rise, row) in 16, 24 and 24 bits. The rise is counted in epsilon / STEPS.
constexpr unsigned LOW_24 = (1 << 24) - 1, STEPS = 1 << 16, MOST_RISE = 64;
// Epsilon starts 2^HEADROOM above its estimate, since too small a start costs far more than too large a one.
// A phase ends once 1 / FEW_FREE of the rows are free, and the auction once a phase moves 1 / FEW_MOVED.
constexpr int HEADROOM = 3, FEW_FREE = 256, FEW_MOVED = 16, PHASE_ROUNDS = 300, MOST_ROUNDS = 3000;
// The rows that forests leave free have long paths, and this many cost as much as an auction.
constexpr int FEW_SEARCHES = 32;
// With more columns than this to a row, the added rows would cost more than the auction saves.
constexpr int WIDEST = 16;

struct Choice {
  double best, second;
  unsigned col;

  // Combines the lanes' results over a whole warp. The lowest column wins a tie.
  __device__ __forceinline__ Choice across_warp() const {
    const double low = warp_least(best);
    const unsigned winner = warp_min(best == low ? col : ~0u);
    return {low, warp_least(col == winner ? second : best), winner};
  }
};

template <class Cost>
struct Auction {
  const Oriented<Cost> &p;
  Ledger &ledger;
  Team<false> team;
  int block;
  double *v;
  uint64 *bids;                // each column's highest
  int *owner, *earlier_owner;  // of each column, or NONE; the earlier is DROPPED for a spare column
  int *queue, *wanted;         // a ring of 2 m free rows; the column that each of this round's bids for
  uint64 head, tail, rounds;

  __device__ __forceinline__ int thread() const { return block * blockDim.x + threadIdx.x; }
  __device__ __forceinline__ int threads() const { return team.blocks * blockDim.x; }
  __device__ __forceinline__ int *queued(uint64 at) const { return queue + at % (2 * p.m); }

  __device__ __forceinline__ double reduced(int i, int j) const { return double(p.cost(i, j)) - team.read(v + j); }

  // Estimates the first epsilon's biased exponent from the geometric mean, over rows, of how far the best of
  // 32 random columns lies above the best of all.
  // A few huge costs cannot inflate that. It is 0 if all rows tie.
  __device__ __forceinline__ int first_exponent() {
    for (int i = thread() / 32, lane = threadIdx.x % 32; i < p.n; i += threads() / 32) {
      double low = INF;
#pragma unroll 8
      for (int j = lane; j < p.m; j += 32) low = least(low, reduced(i, j));
      const double excess = warp_least(reduced(i, uint64(scramble(i, lane)) * p.m >> 32)) - warp_least(low);
      if (lane == 0 && excess > 0 && excess < INF)
        atomicAdd(&ledger.exponents, uint64(__double2hiint(excess) >> 20)), atomicAdd(&ledger.samples, 1ULL);
    }
    team.any(false);  // the sums are complete
    return team.read(&ledger.exponents) / max(team.read(&ledger.samples), 1ULL);
  }

  // Row i's two cheapest columns. Warp 0 has the answer.
  __device__ __forceinline__ Choice choose(int i, int exponent, Choice *of_warps) const {
    Choice own{INF, INF, ~0u};
    for (int first = threadIdx.x; first < p.m; first += 8 * 32 * WARPS) {
      double r[8];
      // One branch for all eight, so that their loads are in flight together.
      if (i < p.n) {
#pragma unroll
        for (int k = 0; k < 8; k++) r[k] = reduced(i, min(first + k * 32 * WARPS, p.m - 1));
      } else {
#pragma unroll
        for (int k = 0; k < 8; k++) r[k] = -team.read(v + min(first + k * 32 * WARPS, p.m - 1));
      }
#pragma unroll
      for (int k = 0, j = first; k < 8; k++, j += 32 * WARPS) {
        const double noisy = j < p.m ? r[k] + __hiloint2double(exponent << 20 | scramble(i, j) >> 12, 0) : INF;
        own.second = least(own.second, most(own.best, noisy));
        if (noisy < own.best) own.best = noisy, own.col = j;
      }
    }
    own = own.across_warp();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();  // every warp has written; the caller's other set of slots is free again
    return threadIdx.x < 32 ? of_warps[threadIdx.x % WARPS].across_warp() : own;
  }

  // Runs one round of bidding. A row without an allowed column drops out.
  __device__ __forceinline__ void bid_and_settle(int exponent) {
    __shared__ Choice of_warps[2][WARPS];
    const double step = __hiloint2double(exponent << 20, 0) / STEPS;
    const int count = tail - head;
    rounds++;
    for (int k = block, side = 0; k < count; k += team.blocks, side ^= 1) {
      const int i = team.read(queued(head + k));
      const Choice choice = choose(i, exponent, of_warps[side]);
      if (threadIdx.x) continue;
      wanted[k] = choice.col;
      if (choice.col == ~0u) continue;
      const uint64 rise = STEPS + least((choice.second - choice.best) / step, double(MOST_RISE * STEPS));
      atomicMax(bids + choice.col, rounds << 48 | rise << 24 | i);
    }
    const uint64 before = team.read(&ledger.outbid);
    team.any(false);  // every bid is in, and nobody still reads v or the counter
    for (int k = thread(); k < count; k += threads()) {
      const int j = team.read(wanted + k);
      int loser = team.read(queued(head + k));
      if (j < 0) continue;
      const uint64 bid = team.read(bids + j);
      if (const int i = loser; (bid & LOW_24) == i)
        loser = team.read(owner + j), owner[j] = i, v[j] = team.read(v + j) - (bid >> 24 & LOW_24) * step;
      if (loser >= 0) *queued(tail + atomicAdd(&ledger.outbid, 1ULL) - before) = loser;
    }
    team.any(false);  // v and the queue are complete
    head = tail, tail += team.read(&ledger.outbid) - before;
  }

  // Frees all rows, and returns how many columns have another row than at the last call.
  __device__ __forceinline__ int start_phase() {
    const uint64 before = team.read(&ledger.moved);
    team.any(false);  // everyone has read the counter
    for (int j = thread(); j < p.m; j += threads()) {
      int i = team.read(owner + j);
      if (i >= p.n || (i >= 0 && p.limited && p.cost(i, j) == p.limit)) i = DROPPED;
      if (i >= 0 && i != earlier_owner[j]) atomicAdd(&ledger.moved, 1ULL);
      earlier_owner[j] = i, owner[j] = NONE, queue[j] = j;
    }
    team.any(false);  // the counter and the queue are complete
    head = 0, tail = p.m;
    return team.read(&ledger.moved) - before;
  }

  // The dual that is to become 0: the lowest of a spare column, or without any the highest of all.
  __device__ __forceinline__ double level() const {
    double top = -INF, spare = INF;
    for (int j = threadIdx.x % 32; j < p.m; j += 32) {
      top = most(top, team.read(v + j));
      if (team.read(earlier_owner + j) == DROPPED) spare = least(spare, team.read(v + j));
    }
    return least(-warp_least(-top), warp_least(spare));
  }
};

template <class Cost>
__global__ void __launch_bounds__(32 * WARPS, 2)
    auction(Batch<Cost> batch, Scratch scratch, int first_problem, int blocks, Pauses pauses) {
  Pause pause(pauses);
  if (pause.is_done()) return;
  using W = Work<Cost>;
  const int at = first_problem + blockIdx.x / blocks;
  Progress &progress = scratch.progress[at];
  const Oriented<Cost> p(batch, at);
  if (p.m > WIDEST * p.n || progress.barred() || progress.rows_left(p.n) <= FEW_SEARCHES) return;
  const Workspace<W> work(scratch, batch, at);
  double *v = reinterpret_cast<double *>(work.arena);
  int *owner = reinterpret_cast<int *>(v + 2 * p.m);
  Auction<Cost> a{p, progress.ledger, {progress.ledger.arrivals, blocks}, int(blockIdx.x % blocks), v,
                  reinterpret_cast<uint64 *>(v + p.m), owner, owner + p.m, owner + 2 * p.m, owner + 4 * p.m};
  int exponent, phase_rounds = 0;
  if (pause.resumes()) {
    pause.restore(nullptr, a.team, a.head, a.tail, a.rounds, exponent, phase_rounds);
  } else {
    for (int j = a.thread(); j < p.m; j += a.threads()) v[j] = work.start_v[j], a.bids[j] = 0, owner[j] = a.earlier_owner[j] = NONE;
    a.start_phase();  // its barriers also complete v
    exponent = a.first_exponent() + HEADROOM;
  }

  // Integers need no epsilon under 1/4, and a step must not be subnormal.
  const int lowest = IS_WHOLE<W> ? 1021 : 17;
  for (; exponent >= lowest && a.rounds - phase_rounds < MOST_ROUNDS; exponent--, phase_rounds = 0) {
    for (; phase_rounds < PHASE_ROUNDS && FEW_FREE * (a.tail - a.head) > p.n; phase_rounds++) {
      if (HAS_WATCHDOG && a.team.any(pause.is_due())) {
        pause.save(nullptr, a.team, a.head, a.tail, a.rounds, exponent, phase_rounds);
        return;
      }
      a.bid_and_settle(exponent);
    }
    if (FEW_MOVED * a.start_phase() <= p.n) break;
  }
  if (a.rounds == 0) return;

  const double level = a.level();
  for (int j = a.thread(); j < p.m; j += a.threads()) {
    work.v[j] = work.start_v[j] = W(most(least(a.team.read(v + j) - level, 0.0), -LARGEST_START<W>));
    if (j < p.n) work.col[j] = work.start_col[j] = NONE;
  }
  if (a.thread() == 0) progress.start_again(a.rounds);
}
