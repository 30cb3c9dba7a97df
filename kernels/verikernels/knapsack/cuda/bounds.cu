// Ranks each instance's items and finds its bounds, to the bit as bounds.py does, which explains them.
//
// A block owns an instance. Its threads share each pass over the items, and all of them follow the same steps
// in between. Items, their counts and the members are (count, width + 1). Limit: 2^22 items.
#include "reduction.cuh"

constexpr int MOST_CUTS = FROM_PYTHON(knapsack.problem.limits.MOST_CUTS);
constexpr int TIGHT_SHARE = FROM_PYTHON(knapsack.problem.limits.TIGHT_SHARE);

struct RanksBefore {
  PORTABLE bool operator()(Item a, Item b) const {
    const Wide lead = times(a.profit, b.weight) - times(b.profit, a.weight);
    if (lead.high || lead.low) return !is_negative(lead);
    return a.weight != b.weight ? a.weight < b.weight : a.index < b.index;
  }
};

// λ, and the profit and number of items of a mixture of two sets.
struct Mixture {
  double lam, profit, count;
};

struct Pricer {
  const Item *items;
  const int64 *counts;
  int n;
  int64 capacity;

  PORTABLE int64 copies(int j) const { return counts ? counts[j] : 1; }

  PORTABLE Sums all_of(int j) const {
    if (!counts) return {items[j].profit, items[j].weight, 1};
    return {counts[j] * items[j].profit, counts[j] * items[j].weight, counts[j]};
  }

  __device__ Bound evaluate(Bound bound) const {
    bound.total = times(bound.lam, capacity) + times(bound.mu, bound.k) +
                  block_sum(n, [&](int j) {
                    const Sums all = all_of(j);
                    return positive_part(bound.reduced(all.profit, all.weight, all.count));
                  });
    return bound;
  }

  // The sum of the `count` least values, by bisection on the largest that is counted.
  template <class Value>
  __device__ int64 sum_of_least(int64 count, Value value) const {
    int64 size = 0;
    for (int j = threadIdx.x; j < n; j += blockDim.x) size = max(size, max(value(j), -value(j)));
    int64 high = across_block(size, [](int64 a, int64 b) { return max(a, b); }), low = -high;
    while (low < high) {
      const int64 middle = (low + high) >> 1;
      if (block_sum(n, [&](int j) { return value(j) <= middle ? copies(j) : 0; }) >= count) high = middle;
      else low = middle + 1;
    }
    const Sums under = block_sum(n, [&](int j) { return value(j) < low ? Sums{value(j) * copies(j), 0, copies(j)} : Sums{}; });
    return under.profit + (count - under.count) * low;
  }

  __device__ __noinline__ Sums gainers(double lam, double mu) const {
    return block_sum(n, [&](int j) {
      const Item item = items[j];
      return double(item.profit) - lam * double(item.weight) > mu ? all_of(j) : Sums{};
    });
  }

  __device__ __noinline__ Mixture best_lambda(double mu) const {
    Sums heavy = gainers(0, mu);
    if (heavy.weight <= capacity) return {0, double(heavy.profit), double(heavy.count)};
    Sums light = gainers(1e30, mu);
    double lam = 0;
    for (int cut = 0; cut < MOST_CUTS; cut++) {
      lam = (double(heavy.profit - light.profit) - mu * double(heavy.count - light.count)) / double(heavy.weight - light.weight);
      const Sums found = gainers(lam, mu);
      if (found.weight <= light.weight || found.weight >= heavy.weight) break;
      if (found.weight > capacity) heavy = found;
      else light = found;
    }
    const double share = double(capacity - light.weight) / double(heavy.weight - light.weight);
    return {fmax(lam, 0.0), double(light.profit) + share * double(heavy.profit - light.profit),
            double(light.count) + share * double(heavy.count - light.count)};
  }

  // Returns λ, and sets μ, which has this sign.
  __device__ double best_multipliers(int64 k, int sign, double &mu) const {
    int64 richest = 0;
    for (int j = threadIdx.x; j < n; j += blockDim.x) richest = max(richest, items[j].profit);
    double reach = across_block(richest, [](int64 a, int64 b) { return max(a, b); });
    Mixture near = best_lambda(0), far = near;
    for (int tries = 0; tries < 8; tries++, reach *= 8) {
      far = best_lambda(mu = sign * reach);
      if (sign * (far.count - k) <= 0) break;
    }
    Mixture found = far;
    const bool bracketed = sign * (far.count - k) <= 0 && 0 < sign * (near.count - k);
    for (int cut = 0; bracketed && cut < MOST_CUTS; cut++) {
      found = best_lambda(mu = (near.profit - far.profit) / (near.count - far.count));
      if (!(sign * far.count + 1e-9 < sign * found.count && sign * found.count < sign * near.count - 1e-9)) break;
      if (sign * (found.count - k) > 0) near = found;
      else far = found;
    }
    return found.lam;
  }

  // Bounds the sets with up to b items if `sign` is 1, and those with more if it is -1.
  __device__ __noinline__ Bound counting_bound(int64 b, int sign, int64 valid_from) const {
    const int64 k = b + (sign < 0);
    double mu, scale = 0x1p60;
    const double lam = best_multipliers(k, sign, mu), size = fmax(fmax(lam, fabs(mu)), 1.0);
    while (size * scale > 0x1p61) scale /= 2;
    if (scale < 1 || sign * mu * scale < 1) return useless();
    return evaluate({int64(lam * scale), int64(mu * scale), int64(scale), k, {}, valid_from});
  }

  static PORTABLE Bound useless() { return {0, 0, 1, 0, {}, NEVER}; }

  // Sets both bounds of a ranking. Returns the bound on which the second rests, if there is one.
  __device__ __forceinline__ Bound find_bounds(Ranking &r) const {
    const int64 b = r.greedy.count;
    const Item edge = r.n_greedy < n ? items[r.n_greedy] : Item{0, 1};
    r.plain = evaluate({edge.profit, 0, edge.weight, b}), r.counted = useless();
    if (r.n_greedy == n || r.greedy.weight == capacity) return useless();
    const int64 lightest = sum_of_least(b + 1, [&](int j) { return items[j].weight; });
    if (lightest > capacity) return r.counted = counting_bound(b, 1, 0), useless();
    const int64 richest = -sum_of_least(b, [&](int j) { return -items[j].profit; });
    if (times(richest, edge.weight) < r.plain.total) return r.counted = counting_bound(b, -1, richest), useless();
    const bool is_nearly_full = lightest > capacity - capacity / TIGHT_SHARE;
    if (!is_nearly_full && r.plain.total <= times(richest - richest / TIGHT_SHARE, edge.weight)) return useless();
    const Bound few = counting_bound(b, 1, 0), many = counting_bound(b, -1, 0);
    if (max(few.valid_from, many.valid_from) == NEVER) return useless();
    const int64 of_few = r.upper_bound(few), of_many = r.upper_bound(many);
    r.counted = of_few > of_many ? few : many, r.counted.valid_from = min(of_few, of_many);
    return of_few > of_many ? many : few;
  }
};

// Moves the entries from `first` on one place up, in tiles from the top.
template <class T>
__device__ __forceinline__ void make_room(T *entries, int first, int n) {
  for (int top = n; top > first; top -= blockDim.x) {
    const int j = top - int(threadIdx.x);
    const T entry = j > first ? entries[j - 1] : T{};
    __syncthreads();  // the tile has been read
    if (j > first) entries[j] = entry;
  }
  __syncthreads();  // all have moved
}

// Finds the greedy set of a ranking's entries, and splits the break item.
__device__ __forceinline__ void add_greedy_set(Ranking &r) {
  const Pricer pricer{r.items, r.counts, int(r.n), r.capacity};
  Sums greedy{};
  int b = 0;
  for (int stride = 1 << (31 - __clz(pricer.n | 1)); stride; stride /= 2) {
    if (b + stride > r.n) continue;
    const Sums longer = greedy + block_sum(stride, [&](int j) { return pricer.all_of(b + j); });
    if (longer.weight <= r.capacity) greedy = longer, b += stride;
  }
  if (const int64 fitting = b < r.n ? (r.capacity - greedy.weight) / r.items[b].weight : 0) {
    make_room(r.items, b, r.n), make_room(r.counts, b, r.n);
    if (threadIdx.x == 0) r.counts[b] = fitting, r.counts[b + 1] -= fitting;
    __syncthreads();  // the break item is split
    greedy = greedy + pricer.all_of(b++), r.n++;
  }
  r.n_greedy = b, r.greedy = greedy;
}

// Stores the bounds of the given items, and the verifier's hints.
__device__ __forceinline__ void keep_bounds(const Batch &batch, int64 at, const Ranking &r, const Bound &lower, Ranked &ranked) {
  ranked.plain = r.plain, ranked.counted = r.counted, ranked.members = nullptr, ranked.n_members = r.n;
  if (lower.valid_from == NEVER) return;
  const auto hint = [&](const Bound &half) {
    const int row = half.mu > 0 ? FEW_LAMBDA : MANY_LAMBDA;
    batch.number(row, at) = half.lam, batch.number(row + 1, at) = half.mu, batch.number(row + 2, at) = half.denominator;
  };
  ranked.counted.valid_from = NEVER, batch.number(SPLIT, at) = r.greedy.count, hint(r.counted), hint(lower);
}

extern __shared__ Item staged[];

// Sorts items that do not all fit in shared memory. Most exchanges are within tiles of `room`, which do.
__device__ __forceinline__ void sort_in_tiles(Item *items, int n, int room) {
  for (int first = 0; first < n; first += room) {
    const int size = min(n - first, room);
    __syncthreads();  // the last tile is no longer read
    for (int j = threadIdx.x; j < size; j += blockDim.x) staged[j] = items[first + j];
    block_sort(staged, size, RanksBefore{});
    for (int j = threadIdx.x; j < size; j += blockDim.x) items[first + j] = staged[j];
  }
  block_sort(items, n, RanksBefore{}, room);
}

// Shared memory has `room` for so many items. That is all of them and one more, or else a power of two.
__global__ void __launch_bounds__(1024) rank(Batch batch, Item *all_items, int64 *all_counts, int *all_members, Ranked *rankings, int room) {
  const bool in_shared = room > batch.width;
  const int64 at = blockIdx.x, *profits = batch.profits + at * batch.width, *weights = batch.weights + at * batch.width;
  const int64 *given = batch.counts ? batch.counts + at * batch.width : nullptr;
  Item *const stored = all_items + at * (batch.width + 1), *const items = in_shared ? staged : stored;
  int64 *counts = all_counts + at * (batch.width + 1), capacity = batch.capacities[at];
  // An item that does not fit or has no profit ranks last.
  const int n = block_sum(batch.sizes[at], [&](int j) {
    const bool useful = profits[j] > 0 && weights[j] <= capacity && (!given || given[j]);
    items[j] = useful ? Item{profits[j], weights[j], j} : Item{0, 1, j};
    return int64(useful);
  });
  if (in_shared) block_sort(staged, batch.sizes[at], RanksBefore{});
  else sort_in_tiles(items, batch.sizes[at], room);
  capacity -= capacity % block_divisor(n, [&](int j) { return items[j].weight; });
  const int64 divisor = block_divisor(n, [&](int j) { return items[j].profit; });

  for (int j = threadIdx.x; given && j < n; j += blockDim.x) counts[j] = given[items[j].index];
  __syncthreads();  // the counts are in the items' order

  Ranked &ranked = rankings[at];
  Ranking r{items, given ? counts : nullptr, n, 0, capacity, divisor};
  for (bool is_opened = false;; is_opened = true) {
    add_greedy_set(r);
    // Opening packs changes the number of items in a set.
    if (is_opened && r.counted.valid_from == NEVER) break;
    const Bound lower = Pricer{items, r.counts, int(r.n), capacity}.find_bounds(r);
    if (is_opened) break;
    if (threadIdx.x == 0) keep_bounds(batch, at, r, lower, ranked);
    if (!has_packs(r)) break;
    int *const members = all_members + at * (batch.width + 1);
    r.n = open_packs(r, counts, members), r.counts = counts;
    if (threadIdx.x == 0) ranked.members = members;
  }
  __syncthreads();  // the counts are no longer read
  for (int j = threadIdx.x; in_shared && j < r.n; j += blockDim.x) stored[j] = items[j];
  if (threadIdx.x == 0) ranked.held = limit_break_item(r), r.items = stored, ranked.core = r;
}

// Adds the weight and the upper bound to answers that have a set and its profit. With `searched`, an answer
// whose search finished is optimal.
__global__ void complete(Batch batch, const Ranked *rankings, bool searched) {
  const int64 at = blockIdx.x, first = at * batch.width, profit = batch.number(PROFIT, at);
  const int64 weight = block_sum(batch.width, [&](int j) { return batch.copies_taken(first + j) * batch.weights[first + j]; });
  if (threadIdx.x) return;
  const Ranked &r = rankings[at];
  const auto upper = [&](const Bound &bound) { return max(r.core.upper_bound(bound), profit); };
  const Bound &best = profit >= r.counted.valid_from && upper(r.counted) < upper(r.plain) ? r.counted : r.plain;
  batch.number(WEIGHT, at) = weight;
  batch.number(UPPER_BOUND, at) = searched && batch.number(ENDING, at) == FINISHED ? profit : upper(best);
  batch.number(LAMBDA, at) = best.lam, batch.number(MU, at) = best.mu, batch.number(DENOMINATOR, at) = best.denominator;
}
