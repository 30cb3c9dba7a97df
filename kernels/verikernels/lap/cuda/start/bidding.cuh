// Matches most rows at once, by rounds of an auction without an epsilon: the augmenting row reduction of
// Jonker and Volgenant (1987), with all free rows bidding together. A matched row's column is always its
// cheapest under the duals, and only a column that is taken gets dearer, so shortest paths can go on from here.
//
// A block owns the problem, and 8 to 32 lanes a bidding row. A round reads only the round before, and the
// largest rise wins, then the lowest row, so the outcome depends on neither timing nor the block's size.
// Limits: 2,047 rows, and 15 rounds from one start.
#pragma once
#include "../oriented.cuh"

// A bid is (round, the leading bits of the rise, row) in 4, 17 and 11 bits.
constexpr unsigned LAST_ROW = (1 << 11) - 1;

// A row's two lowest reduced costs, and how many columns after the row's first the lowest lies.
template <class W>
struct Choice {
  W best, second;
  int after;

  __device__ __forceinline__ void offer(W reduced, int at) {
    const bool wins = reduced < best;
    second = least(second, wins ? best : reduced);
    best = wins ? reduced : best, after = wins ? at : after;
  }

  __device__ __forceinline__ void join_lanes(int lanes) {
    for (int apart = lanes / 2; apart; apart /= 2) {
      const W other = __shfl_xor_sync(WHOLE_WARP, best, apart);
      const int at = __shfl_xor_sync(WHOLE_WARP, after, apart);
      second = least(second, __shfl_xor_sync(WHOLE_WARP, second, apart));
      if (other == best) after = min(after, at);
      offer(other, at);
    }
  }
};

template <class Cost>
struct Bidding {
  using W = Work<Cost>;
  const Oriented<Cost> &p;
  W *v;
  W *lowest, *rise;   // of each row: its lowest cost, and how much dearer it would make its column
  int *owner;         // of each column, or NONE
  unsigned *bids;     // each column's highest
  int *col, *wanted;  // of each row
  int *queues;        // (2, n): the free rows of this round and the next
  int *outbid;        // counts the rows that have been queued again
  int round, n_free, counted;
  bool illegal, vast;

  // Frees all rows, and keeps v.
  __device__ __forceinline__ void start() {
    __syncthreads();  // the arrays are no longer in use
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) owner[j] = NONE, bids[j] = 0;
    for (int i = threadIdx.x; i < p.n; i += blockDim.x) col[i] = NONE, queues[i] = i;
    if (threadIdx.x == 0) *outbid = 0;
    round = counted = 0, n_free = p.n;
    __syncthreads();  // all rows are free, and v is complete
  }

  __device__ __forceinline__ unsigned wrapped(unsigned j) const { return min(j, j - p.m); }

  // Goes round the columns from `first`, and keeps the first of equals. IS_FIRST also checks the costs.
  template <bool IS_FIRST>
  __device__ __forceinline__ Choice<W> choose(int i, int first, int lanes) {
    constexpr int AHEAD = 8;
    const Cost *row = p.data + i * p.row_stride;
    Choice<W> choice{endless<W>(), endless<W>(), 0};
    for (int at = threadIdx.x & lanes - 1; at < p.m; at += AHEAD * lanes) {
      Cost given[AHEAD];
      unsigned cols[AHEAD];
#pragma unroll
      for (int k = 0; k < AHEAD; k++) cols[k] = wrapped(first + min(at + k * lanes, p.m - 1));
      // A general stride would cost four instructions for each address.
      if (p.col_stride == 1) {
#pragma unroll
        for (int k = 0; k < AHEAD; k++) given[k] = __ldg(row + cols[k]);
      } else {
#pragma unroll
        for (int k = 0; k < AHEAD; k++) given[k] = __ldg(row + cols[k] * p.col_stride);
      }
      W c[AHEAD];
      bool modest = true;
#pragma unroll
      for (int k = 0; k < AHEAD; k++) c[k] = widen(given[k]), modest &= is_modest(c[k]);
      if (IS_FIRST && !modest) {
#pragma unroll
        for (int k = 0; k < AHEAD; k++) illegal |= !is_legal(p.with_sign(c[k])), vast |= is_vast(p.with_sign(c[k]));
      }
      if (p.maximize) {
#pragma unroll
        for (int k = 0; k < AHEAD; k++) c[k] = -c[k];
      }
#pragma unroll
      for (int k = 0; k < AHEAD && !IS_FIRST; k++) c[k] -= v[cols[k]];
#pragma unroll
      for (int k = 0; k < AHEAD; k++) choice.offer(at + k * lanes < p.m ? c[k] : endless<W>(), at + k * lanes);
    }
    choice.join_lanes(lanes);
    // No dual is positive under a limit, so this is the same as capping each cost, where the row stays in.
    choice.best = p.capped(choice.best), choice.second = p.capped(choice.second);
    return choice;
  }

  __device__ __forceinline__ void place_bid(int i, int j, Choice<W> choice) {
    wanted[i] = NONE;
    if (p.limited && choice.best == p.limit) col[i] = DROPPED;
    if (col[i] == DROPPED || choice.best == endless<W>()) return;
    W gap = choice.second - choice.best;
    // Any smaller rise will do. One of the size of a gate would round the costs away.
    if constexpr (!IS_WHOLE<W>) gap = least(gap, 16 * magnitude(choice.best + v[j]));
    if (gap == 0 && owner[j] != NONE) return;
    wanted[i] = j, rise[i] = gap;
    atomicMax(bids + j, round << 28 | (__double2hiint(double(gap)) >> 14 & 0x1ffff) << 11 | LAST_ROW - i);
  }

  // One round. IS_FIRST needs v to be 0; it fills `lowest`, and tells every thread of illegal or vast costs.
  template <bool IS_FIRST>
  __device__ __forceinline__ void bid_and_settle() {
    const int *queue = queues + round % 2 * p.n;
    int *next_queue = queues + ++round % 2 * p.n;
    const int lane_bits = 3 + (16 * n_free <= blockDim.x) + (32 * n_free <= blockDim.x), lanes = 1 << lane_bits;
    for (int of_warp = (threadIdx.x & ~31) >> lane_bits; of_warp < n_free; of_warp += blockDim.x >> lane_bits) {
      const int k = of_warp + (threadIdx.x % 32 >> lane_bits), i = queue[min(k, n_free - 1)];
      // Ties go to the diagonal at first, and later at random, so that they spread over all columns.
      const int first = round == 1 ? i : __umulhi(scramble(i, round), p.m);
      const Choice<W> choice = choose<IS_FIRST>(i, first, lanes);
      if (k >= n_free || threadIdx.x & lanes - 1) continue;
      if (IS_FIRST) lowest[i] = choice.best;
      place_bid(i, wrapped(first + choice.after), choice);
    }
    if (IS_FIRST) illegal = __syncthreads_or(illegal), vast = __syncthreads_or(vast);
    else __syncthreads();  // every bid is in, and nobody still reads v or the counter
    for (int k = threadIdx.x; k < n_free; k += blockDim.x) {
      const int i = queue[k], j = wanted[i];
      int loser = col[i] == DROPPED ? NONE : i;
      if (j != NONE && (bids[j] & LAST_ROW) == LAST_ROW - i) {
        loser = owner[j], owner[j] = i, col[i] = j, v[j] -= rise[i];
        if (loser != NONE) col[loser] = NONE;
      }
      if (loser != NONE) next_queue[atomicAdd(outbid, 1) - counted] = loser;
    }
    __syncthreads();  // v and the next queue are complete
    n_free = *outbid - counted, counted += n_free;
  }

  __device__ __forceinline__ void bid_until(int last_round) {
    while (n_free && round < last_round) bid_and_settle<false>();
  }
};
