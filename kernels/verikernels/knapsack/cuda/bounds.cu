// Ranks each instance's items and finds its two bounds, to the bit as bounds.py does, which explains them.
//
// A block owns an instance. Its threads share each pass over the items, and all of them follow the same steps
// in between. Items are (count, width). Limit: 2^22 items.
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
  int n;
  int64 capacity;

  __device__ Bound evaluate(Bound bound) const {
    bound.total = times(bound.lam, capacity) + times(bound.mu, bound.k) +
                  block_sum(n, [&](int j) { return positive_part(bound.reduced(items[j].profit, items[j].weight, 1)); });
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
      if (block_sum(n, [&](int j) { return int64(value(j) <= middle); }) >= count) high = middle;
      else low = middle + 1;
    }
    const Sums under = block_sum(n, [&](int j) { return value(j) < low ? Sums{value(j), 0, 1} : Sums{}; });
    return under.profit + (count - under.count) * low;
  }

  __device__ __noinline__ Sums gainers(double lam, double mu) const {
    return block_sum(n, [&](int j) {
      const Item item = items[j];
      return double(item.profit) - lam * double(item.weight) > mu ? Sums{item.profit, item.weight, 1} : Sums{};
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

  __device__ Bound counting_bound(Sums greedy, Bound plain) const {
    const Bound useless{0, 0, 1, greedy.count, plain.total, NEVER};
    if (greedy.count == n || greedy.weight == capacity) return useless;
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

__global__ void __launch_bounds__(1024) rank(Batch batch, Item *all_items, Ranking *rankings) {
  const int64 at = blockIdx.x, *profits = batch.profits + at * batch.width, *weights = batch.weights + at * batch.width;
  Item *items = all_items + at * batch.width;
  int64 capacity = batch.capacities[at];
  // An item that does not fit or has no profit ranks last.
  const int n = block_sum(batch.sizes[at], [&](int j) {
    const bool useful = profits[j] > 0 && weights[j] <= capacity;
    items[j] = useful ? Item{profits[j], weights[j], j} : Item{0, 1, j};
    return int64(useful);
  });
  block_sort(items, batch.sizes[at], [](Item a, Item b) { return ranks_before(a, b); });
  capacity -= capacity % block_divisor(n, [&](int j) { return items[j].weight; });
  const int64 divisor = block_divisor(n, [&](int j) { return items[j].profit; });

  Sums greedy{};
  for (int stride = 1 << (31 - __clz(n | 1)); stride; stride /= 2) {
    if (greedy.count + stride > n) continue;
    const Item *next = items + greedy.count;
    const Sums longer = greedy + block_sum(stride, [&](int j) { return Sums{next[j].profit, next[j].weight, 1}; });
    if (longer.weight <= capacity) greedy = longer;
  }
  const Pricer pricer{items, n, capacity};
  const Item edge = greedy.count < n ? items[greedy.count] : Item{0, 1};
  const Bound plain = pricer.evaluate({edge.profit, 0, edge.weight, greedy.count});
  const Bound counted = pricer.counting_bound(greedy, plain);
  if (threadIdx.x == 0) rankings[at] = {items, n, capacity, divisor, greedy, plain, counted};
}

// Adds the weight and the upper bound to answers that have a set and its profit. With `searched`, an answer
// whose search finished is optimal.
__global__ void complete(Batch batch, const Ranking *rankings, bool searched) {
  const int64 at = blockIdx.x, first = at * batch.width, profit = batch.number(PROFIT, at);
  const int64 weight = block_sum(batch.width, [&](int j) { return batch.selected[first + j] * batch.weights[first + j]; });
  if (threadIdx.x) return;
  const Ranking &r = rankings[at];
  const auto upper = [&](const Bound &bound) { return max(quotient(bound.total, bound.denominator) / r.divisor * r.divisor, profit); };
  const Bound &best = profit >= r.counted.valid_from && upper(r.counted) < upper(r.plain) ? r.counted : r.plain;
  batch.number(WEIGHT, at) = weight;
  batch.number(UPPER_BOUND, at) = searched && batch.number(ENDING, at) == FINISHED ? profit : upper(best);
  batch.number(LAMBDA, at) = best.lam, batch.number(MU, at) = best.mu, batch.number(DENOMINATOR, at) = best.denominator;
}
