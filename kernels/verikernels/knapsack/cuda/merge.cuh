// One step of the search: the list of states merged with its flipped copy, and pruned, as in core.py.
//
// A block owns a stretch of the merged order, and goes through it in tiles. A thread finds its four candidates
// by bisection in the tile (Odeh and others' merge path, 2012). Both lists rise in profit, so only a
// candidate's predecessor in each of them can dominate it.
#pragma once
#include "flip_order.cuh"

constexpr int PERIOD = FROM_PYTHON(knapsack.problem.limits.PERIOD);
constexpr int EACH = 4;

struct __align__(16) Sum {
  int64 excess, profit;
};

struct __align__(16) Past {
  uint64 trail;
  int64 surplus;
};

struct State {
  Sum sum;
  Past past;
};

// The heaviest flipped state that fits, if it beats the best.
struct Record {
  int64 profit;
  uint64 trail;
};

// All that a merge reads of the search.
struct Step {
  int64 size, best, goal;
  Piece piece;
  uint64 bit;
  uint64 *saved;  // where the trails go before they start afresh, or null
  Item out, into;
  int64 removable_weight, addable_profit;
  bool counts;
  Bound counted;
  Wide gain;

  // Among equal weights the more profitable state comes first, and then the one without the flip.
  static PORTABLE bool flip_first(Sum same, Sum flipped) {
    return (flipped.excess < same.excess) | ((flipped.excess == same.excess) & (flipped.profit > same.profit));
  }

  PORTABLE Sum shifted(Sum sum) const { return {sum.excess + piece.weight, sum.profit + piece.profit}; }

  PORTABLE bool is_promising(Sum sum, const State &source, bool flips) const {
    const int64 lead = sum.profit - goal;
    const Item &edge = sum.excess > 0 ? out : into;
    if (sum.excess > removable_weight || lead < -addable_profit || times(lead, edge.weight) < times(sum.excess, edge.profit)) return false;
    return !counts || !is_negative(counted.reduced(lead, sum.excess, source.past.surplus + flips * piece.items) + gain);
  }
};

// How many of the first `count` candidates are not flipped, where each list has `size`.
template <class Same, class Flipped>
PORTABLE unsigned unflipped_among(unsigned count, unsigned size, Same same, Flipped flipped) {
  unsigned low = count > size ? count - size : 0, high = min(count, size);
  while (low < high) {
    const unsigned middle = (low + high) / 2;
    if (Step::flip_first(same(middle), flipped(count - 1 - middle))) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Merges and prunes candidates `first` to `last - 1`. The survivors go to `kept`, and their number is
// returned.
template <int THREADS>
__device__ __forceinline__ unsigned merge(const Step &step, const State *old, unsigned first, unsigned last, State *kept, Record &record) {
  constexpr int TILE = EACH * THREADS;
  // Entry 0 is the predecessor of the tile.
  __shared__ Sum same[TILE + 2], flipped[TILE + 2];
  __shared__ unsigned of_warps[THREADS / 32], unflipped_in_tile;
  const unsigned size = step.size;
  unsigned total = 0, i = unflipped_among(first, size, [&](unsigned k) { return old[k].sum; }, [&](unsigned k) { return step.shifted(old[k].sum); });
  for (; first < last; first += TILE) {
    const unsigned j = first - i, count = min(last - first, unsigned(TILE));
#pragma unroll
    for (int part = 0; part <= EACH; part++) {
      const unsigned k = part * THREADS + threadIdx.x;
      if (k > count + 1) continue;
      same[k] = i + k - 1 < size ? old[i + k - 1].sum : Sum{NEVER, -1};
      flipped[k] = j + k - 1 < size ? step.shifted(old[j + k - 1].sum) : Sum{NEVER, -1};
    }
    __syncthreads();  // the tile is whole, and of_warps is no longer read

    const unsigned start = min(EACH * threadIdx.x, count);
    unsigned a = unflipped_among(start, count, [&](unsigned k) { return same[k + 1]; }, [&](unsigned k) { return flipped[k + 1]; });
    unsigned b = start - a, sources[EACH], keeps = 0, flips = 0;
    int64 top = max(same[a].profit, flipped[b].profit);
    Sum sums[EACH];
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      if (start + k >= count) continue;
      const bool flip = Step::flip_first(same[a + 1], flipped[b + 1]);
      const Sum sum = sums[k] = flip ? flipped[b + 1] : same[a + 1];
      const unsigned source = sources[k] = flip ? j + b++ : i + a++;
      if (step.saved && !flip) step.saved[source] = old[source].past.trail;
      if (flip && sum.profit > step.best && sum.excess <= 0 && flipped[b + 1].excess > 0)
        record = {sum.profit, (step.saved ? uint64(source) << PERIOD : old[source].past.trail) | step.bit};
      keeps |= (sum.profit > top && step.is_promising(sum, old[source], flip)) << k, flips |= flip << k;
      top = max(top, sum.profit);
    }

    unsigned through = __popc(keeps);
    for (int apart = 1; apart < 32; apart *= 2) {
      const unsigned lower = __shfl_up_sync(WHOLE_WARP, through, apart);
      if (threadIdx.x % 32 >= apart) through += lower;
    }
    if (threadIdx.x % 32 == 31) of_warps[threadIdx.x / 32] = through;
    if (threadIdx.x == THREADS - 1) unflipped_in_tile = a;
    __syncthreads();  // the counts are in, and the tile is no longer read
    unsigned place = total + through - __popc(keeps);
#pragma unroll
    for (int warp = 0; warp < THREADS / 32; warp++) total += of_warps[warp], place += warp < threadIdx.x / 32 ? of_warps[warp] : 0;
    i += unflipped_in_tile;
#pragma unroll
    for (int k = 0; k < EACH; k++) {
      if (!(keeps >> k & 1)) continue;
      Past past = old[sources[k]].past;
      if (step.saved) past.trail = uint64(sources[k]) << PERIOD;
      if (flips >> k & 1) past.trail |= step.bit, past.surplus += step.piece.items;
      kept[place++] = {sums[k], past};
    }
  }
  return total;
}
