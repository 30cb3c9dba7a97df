// Ranks each instance's items and finds its two bounds, to the bit as bounds.py does, which explains them.
//
// A block owns an instance. Its threads share each pass over the items, and all of them follow the same steps
// in between. Items and their counts are (count, width + 1). Limit: 2^22 items.
#include "ranking.cuh"

constexpr int MOST_CUTS = FROM_PYTHON(knapsack.problem.limits.MOST_CUTS);

PORTABLE bool ranks_before(Item a, Item b) {
  const Wide lead = times(a.profit, b.weight) - times(b.profit, a.weight);
  if (lead.high || lead.low) return !is_negative(lead);
  return a.weight != b.weight ? a.weight < b.weight : a.index < b.index;
}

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

  __device__ Bound counting_bound(int n_greedy, Sums greedy, Bound plain) const {
    const Bound useless{0, 0, 1, greedy.count, plain.total, NEVER};
    if (n_greedy == n || greedy.weight == capacity) return useless;
    int64 k = greedy.count, valid_from = 0;
    int sign = 1;
    if (sum_of_least(k + 1, [&](int j) { return items[j].weight; }) <= capacity) {
      sign = -1, valid_from = -sum_of_least(k++, [&](int j) { return -items[j].profit; });
      if (plain.total <= times(valid_from, plain.denominator)) return useless;
    }
    double mu, scale = 0x1p60;
    const double lam = best_multipliers(k, sign, mu), size = fmax(fmax(lam, fabs(mu)), 1.0);
    while (size * scale > 0x1p61) scale /= 2;
    if (scale < 1 || sign * mu * scale < 1) return useless;
    return evaluate({int64(lam * scale), int64(mu * scale), int64(scale), k, {}, valid_from});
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

// `all_counts` is unused if the batch has no counts.
__global__ void __launch_bounds__(1024) rank(Batch batch, Item *all_items, int64 *all_counts, Ranking *rankings) {
  const int64 at = blockIdx.x, *profits = batch.profits + at * batch.width, *weights = batch.weights + at * batch.width;
  const int64 *given = batch.counts ? batch.counts + at * batch.width : nullptr;
  Item *items = all_items + at * (batch.width + 1);
  int64 *counts = given ? all_counts + at * (batch.width + 1) : nullptr, capacity = batch.capacities[at];
  // An item that does not fit or has no profit ranks last.
  int n = block_sum(batch.sizes[at], [&](int j) {
    const bool useful = profits[j] > 0 && weights[j] <= capacity && (!given || given[j]);
    items[j] = useful ? Item{profits[j], weights[j], j} : Item{0, 1, j};
    return int64(useful);
  });
  block_sort(items, batch.sizes[at], [](Item a, Item b) { return ranks_before(a, b); });
  capacity -= capacity % block_divisor(n, [&](int j) { return items[j].weight; });
  const int64 divisor = block_divisor(n, [&](int j) { return items[j].profit; });

  for (int j = threadIdx.x; counts && j < n; j += blockDim.x) counts[j] = given[items[j].index];
  __syncthreads();  // the counts are in the items' order

  Pricer pricer{items, counts, n, capacity};
  Sums greedy{};
  int b = 0;
  for (int stride = 1 << (31 - __clz(n | 1)); stride; stride /= 2) {
    if (b + stride > n) continue;
    const Sums longer = greedy + block_sum(stride, [&](int j) { return pricer.all_of(b + j); });
    if (longer.weight <= capacity) greedy = longer, b += stride;
  }
  const Item edge = b < n ? items[b] : Item{0, 1};
  if (const int64 fitting = b < n ? (capacity - greedy.weight) / edge.weight : 0) {
    make_room(items, b, n), make_room(counts, b, n);
    if (threadIdx.x == 0) counts[b] = fitting, counts[b + 1] -= fitting;
    __syncthreads();  // the break item is split
    greedy = greedy + pricer.all_of(b++), pricer.n = ++n;
  }
  const Bound plain = pricer.evaluate({edge.profit, 0, edge.weight, greedy.count});
  const Bound counted = pricer.counting_bound(b, greedy, plain);
  if (threadIdx.x == 0) rankings[at] = {items, counts, n, b, capacity, divisor, greedy, plain, counted};
}

// Adds the weight and the upper bound to answers that have a set and its profit. With `searched`, an answer
// whose search finished is optimal.
__global__ void complete(Batch batch, const Ranking *rankings, bool searched) {
  const int64 at = blockIdx.x, first = at * batch.width, profit = batch.number(PROFIT, at);
  const int64 weight = block_sum(batch.width, [&](int j) { return batch.copies_taken(first + j) * batch.weights[first + j]; });
  if (threadIdx.x) return;
  const Ranking &r = rankings[at];
  const auto upper = [&](const Bound &bound) { return max(quotient(bound.total, bound.denominator) / r.divisor * r.divisor, profit); };
  const Bound &best = profit >= r.counted.valid_from && upper(r.counted) < upper(r.plain) ? r.counted : r.plain;
  batch.number(WEIGHT, at) = weight;
  batch.number(UPPER_BOUND, at) = searched && batch.number(ENDING, at) == FINISHED ? profit : upper(best);
  batch.number(LAMBDA, at) = best.lam, batch.number(MU, at) = best.mu, batch.number(DENOMINATOR, at) = best.denominator;
}
