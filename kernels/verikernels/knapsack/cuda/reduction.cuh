// Opens packs and limits the break item's flips, to the bit as cpu/reduction.py does, which explains both.
//
// All threads of a block call these together. To open packs, a warp owns some runs of equally efficient entries. To
// close them again, a thread owns an item with a few packs, and a warp one with many.
#pragma once
#include "ranking.cuh"

constexpr int NEAR_BREAK = FROM_PYTHON(knapsack.problem.limits.NEAR_BREAK);
constexpr double MARGIN = FROM_PYTHON(knapsack.problem.limits.MARGIN);

PORTABLE bool is_richer(Item a, Item b) { return times(b.profit, a.weight) < times(a.profit, b.weight); }

// Returns m if an item is m times an equally efficient one, and else 0.
PORTABLE int64 times_over(Item base, Item item) {
  if (!base.weight) return 0;
  const int64 m = item.weight / base.weight;
  return item.weight == m * base.weight ? m : 0;
}

__device__ __forceinline__ bool has_packs(const Ranking &r) {
  if (r.n_greedy == r.n) return false;
  const Item first = r.items[max(r.n_greedy - NEAR_BREAK, 0LL)], last = r.items[min(r.n_greedy + NEAR_BREAK, r.n - 1)];
  bool found = false;
  for (int j = threadIdx.x + 1; j < r.n; j += blockDim.x) {
    if (r.items[j].weight / 2 < r.items[j - 1].weight) continue;
    const Item base = r.items[j - 1], item = r.items[j];
    found |= !is_richer(base, first) && !is_richer(last, item) && !is_richer(base, item) && times_over(base, item);
  }
  return __syncthreads_or(found);
}

// The sum over this lane of the warp and those before it.
__device__ __forceinline__ int64 sum_through_lane(int64 sum) {
  for (int apart = 1; apart < 32; apart *= 2) {
    const int64 lower = __shfl_up_sync(WHOLE_WARP, sum, apart);
    if (threadIdx.x % 32 >= apart) sum += lower;
  }
  return sum;
}

// The first entry from `j` on that is less efficient than the one before it, or n.
PORTABLE int next_run(const Item *items, int n, int j) {
  if (!j) return 0;
  const Item before = items[j - 1];
  for (int high = n; j < high;) {
    const int middle = (j + high) / 2;
    if (is_richer(before, items[middle])) high = middle;
    else j = middle + 1;
  }
  return j;
}

// Adds each pack's copies to its item's count, and sets the pack's own count to 0. A warp tries 32 entries at once
// on the last item that was kept, and keeps the first of them that is no pack of it.
__device__ __forceinline__ void count_packs(const Item *items, int64 *counts, int n) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, n_warps = blockDim.x / 32;
  const int start = next_run(items, n, n * warp / n_warps), end = next_run(items, n, n * (warp + 1) / n_warps);
  if (start == end) return;
  Item base = items[start];
  int at = start;
  int64 total = counts[start];
  for (int first = start + 1; first < end; first += 32) {
    const int j = first + lane;
    const Item item = j < end ? items[j] : Item{0, 1};
    const int64 count = j < end ? counts[j] : 0;
    for (int from = 0; from < 32;) {
      const int64 m = lane >= from && !is_richer(base, item) ? times_over(base, item) : 0;
      int stop = from;
      if (__ballot_sync(WHOLE_WARP, m > 0) >> from & 1) {
        const int64 through = sum_through_lane(m * count);
        const unsigned others = __ballot_sync(WHOLE_WARP, lane >= from && !(m && m <= total + through - m * count + 1));
        stop = others ? __ffs(others) - 1 : 32;
        if (stop > from) total += __shfl_sync(WHOLE_WARP, through, stop - 1);
        if (lane >= from && lane < stop) counts[j] = 0;
      }
      if (stop == 32 || first + stop == end) break;
      if (lane == 0) counts[at] = total;
      base = {__shfl_sync(WHOLE_WARP, item.profit, stop), __shfl_sync(WHOLE_WARP, item.weight, stop)};
      at = first + stop, total = __shfl_sync(WHOLE_WARP, count, stop), from = stop + 1;
    }
  }
  __syncwarp();  // every lane has read its counts
  if (lane == 0) counts[at] = total;
}

// Opens the packs of a ranking in place, and returns the number of entries left. Each one's index is then its
// place in `members`, which gets the indices as they were, with -1 for the break item's second entry.
__device__ __forceinline__ int open_packs(const Ranking &r, int64 *counts, int *members) {
  __shared__ int of_warps[32];
  for (int j = threadIdx.x; j < r.n; j += blockDim.x) {
    members[j] = j && r.items[j - 1].index == r.items[j].index ? -1 : r.items[j].index;
    counts[j] = r.copies(j);
  }
  __syncthreads();  // every entry has a count
  count_packs(r.items, counts, r.n);
  int n_kept = 0;
  for (int first = 0; first < r.n; first += blockDim.x) {
    __syncthreads();  // the counts are final, and of_warps is no longer read
    const int j = first + threadIdx.x;
    const int64 count = j < r.n ? counts[j] : 0;
    const Item item = count ? r.items[j] : Item{};
    const unsigned keeping = __ballot_sync(WHOLE_WARP, count > 0);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = __popc(keeping);
    __syncthreads();  // the tile has been read and counted
    int place = n_kept + __popc(keeping & ((1u << threadIdx.x % 32) - 1));
    for (int warp = 0; warp < blockDim.x / 32; warp++) n_kept += of_warps[warp], place += warp < threadIdx.x / 32 ? of_warps[warp] : 0;
    if (count) r.items[place] = {item.profit, item.weight, j}, counts[place] = count;
  }
  __syncthreads();  // all have moved
  return n_kept;
}

// Limits the break item's flips that make up for those of this entry and all beyond it.
PORTABLE int64 most_flips(const Ranking &r, int neighbour, int64 copies) {
  if (neighbour < 0 || neighbour >= r.n) return min(copies, 1LL);
  const Item item = r.items[neighbour];
  const double gap = fmax(rounded(r.plain.total - times(r.greedy.profit, r.plain.denominator)), 0.0);
  const double cost = fabs(rounded(r.plain.reduced(item.profit, item.weight, 1)));
  const double most = gap * double(item.weight) / (cost * double(r.items[r.n_greedy].weight)) * MARGIN;
  return most < double(copies) ? min(int64(most) + 1, copies) : copies;
}

// For one thread only. Returns the break item's copies in the greedy set that no entry holds any more.
__device__ __forceinline__ int64 limit_break_item(const Ranking &r) {
  const int b = r.n_greedy;
  if (!r.counts || b == r.n) return 0;
  const bool is_split = b && r.items[b - 1].index == r.items[b].index;
  r.counts[b] = most_flips(r, b - 1 - is_split, r.counts[b]);
  if (!is_split) return 0;
  const int64 held = r.counts[b - 1] - most_flips(r, b + 1, r.counts[b - 1]);
  r.counts[b - 1] -= held;
  return held;
}

// An item and its packs: their places in `members`, and the weight that the set has of them.
struct Family {
  int first, end;
  int64 weight;
};

// An instance's rows of the batch, for writing its set.
struct Rows {
  const int *members;
  const int64 *weights, *counts;
  signed char *selected;
  int64 *taken;

  PORTABLE int64 copies(int index) const { return index < 0 ? 0 : counts ? counts[index] : 1; }

  PORTABLE void take(int index, int64 count) const {
    selected[index] = count > 0;
    if (taken) taken[index] = count;
  }

  // Makes up a family's weight with its largest packs first.
  PORTABLE void close_in_thread(Family family) const {
    for (int j = family.end - 1; j >= family.first; j--) {
      const int index = members[j];
      if (index < 0) continue;
      const int64 weight = weights[index], count = family.weight >= copies(index) * weight ? copies(index) : family.weight / weight;
      take(index, count), family.weight -= count * weight;
    }
  }

  // The same for 32 members at a time. Those that are taken whole come first, and few others are taken at all.
  __device__ __forceinline__ void close_in_warp(Family family) const {
    const int lane = threadIdx.x % 32;
    for (; family.end > family.first; family.end -= 32) {
      const int index = family.end - 1 - lane >= family.first ? members[family.end - 1 - lane] : -1;
      const int64 weight = index < 0 ? 0 : weights[index], through = sum_through_lane(copies(index) * weight);
      const int n_whole = __popc(__ballot_sync(WHOLE_WARP, through <= family.weight));
      int64 count = lane < n_whole ? copies(index) : 0;
      if (n_whole) family.weight -= __shfl_sync(WHOLE_WARP, through, n_whole - 1);
      for (int next = n_whole; const unsigned fitting = __ballot_sync(WHOLE_WARP, lane >= next && weight && weight <= family.weight);) {
        next = __ffs(fitting);
        if (lane == next - 1) count = min(copies(index), family.weight / weight);
        family.weight -= __shfl_sync(WHOLE_WARP, count * weight, next - 1);
      }
      if (index >= 0) take(index, count);
    }
  }
};

// Writes the set that differs from the greedy one by `flips`.
__device__ __forceinline__ void write_set(const Batch &batch, int64 at, const Ranking &r, const Ranked &ranked, const int64 *flips) {
  constexpr int FEW_MEMBERS = 8;
  const int64 row = at * batch.width;
  const Rows rows{ranked.members, batch.weights + row, batch.counts ? batch.counts + row : nullptr, batch.selected + row, batch.taken ? batch.taken + row : nullptr};
  for (int j = threadIdx.x; j - int(threadIdx.x % 32) < r.n; j += blockDim.x) {
    Family family{};
    // The first of the break item's two entries writes for both.
    if (j < r.n && !(j == r.n_greedy && j && r.items[j - 1].index == r.items[j].index)) {
      const int index = r.items[j].index;
      const bool is_split = j + 1 == r.n_greedy && j + 1 < r.n && r.items[j + 1].index == index;
      const int64 copies = (j < r.n_greedy ? r.copies(j) - flips[j] : flips[j]) + (is_split ? ranked.held + flips[j + 1] : 0);
      const int next = j + 1 + is_split;
      if (rows.members) family = {index, int(next < r.n ? r.items[next].index : ranked.n_members), copies * r.items[j].weight};
      else rows.take(index, copies);
    }
    if (!rows.members) continue;
    const bool is_large = family.end - family.first > FEW_MEMBERS;
    if (!is_large) rows.close_in_thread(family);
    for (unsigned large = __ballot_sync(WHOLE_WARP, is_large); large; large &= large - 1) {
      const auto theirs = [&](auto word) { return __shfl_sync(WHOLE_WARP, word, __ffs(large) - 1); };
      rows.close_in_warp({theirs(family.first), theirs(family.end), theirs(family.weight)});
    }
  }
}
