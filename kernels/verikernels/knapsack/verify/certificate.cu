// The verifier. cpu.py explains the bound and the fixing; here the rest is solved in a table.
//
// A block owns an instance, which it takes from a queue. The table has the best profit for each weight in a
// window that moves with each flip, as far as the gap allows, and lies in a ring of 2^k cells. A rest that does
// not fit in the ring, or takes over 2^31 cells in all, is TOO_LARGE. Limit: 2^22 items.
#include "../problem/reductions.cuh"
#include "../problem/batch.cuh"

enum Finding : signed char { FROM_PYTHON(knapsack.records.Finding) };

constexpr int64 NO_SET = -0x7fffffffffffffffLL, MOST_CELLS = 1LL << 31;
constexpr double MARGIN = FROM_PYTHON(knapsack.problem.limits.MARGIN);

// `gap` is the bound less the goal, times the denominator.
struct Prices {
  int64 lam, mu, denominator;
  Wide gap;
};

// The changes that flipping one copy of an item makes, |r| / w, and the item's copies.
struct Flip {
  double rate;
  int64 weight, profit, copies;
};

// The set with r > 0, and what is left to decide.
struct Start {
  int64 excess, lead, n_free;
  double cells;
};

// An instance's items. Only those that fit and have a profit count.
struct Items {
  const int64 *profits, *weights, *most;  // `most` is null for one copy of each
  int n;
  int64 capacity, goal;

  PORTABLE int64 copies(int j) const { return most ? most[j] : 1; }

  PORTABLE bool counts(int j) const { return profits[j] > 0 && weights[j] <= capacity && copies(j); }

  PORTABLE Wide reduced(const Prices &prices, int j, int64 count = 1) const {
    return times(count * profits[j], prices.denominator) - times(count * weights[j], prices.lam) - times(count, prices.mu);
  }

  PORTABLE bool is_free(const Prices &prices, int j) const {
    return counts(j) && reduced(prices, j) <= prices.gap && !is_negative(reduced(prices, j) + prices.gap);
  }

  template <class Test>
  __device__ __forceinline__ Sums sums_where(Test test) const {
    if (!most) return block_sum(n, [&](int j) { return counts(j) && test(j) ? Sums{profits[j], weights[j], 1} : Sums{}; });
    return block_sum(n, [&](int j) { return counts(j) && test(j) ? Sums{most[j] * profits[j], most[j] * weights[j], most[j]} : Sums{}; });
  }

  // All the items under some weight fit, and then some of that weight.
  __device__ int64 most_that_fit() const {
    int64 edge = 0;
    for (int64 bit = 1LL << (63 - __clzll(capacity + 1)); bit; bit /= 2)
      if (sums_where([&](int j) { return weights[j] < edge + bit; }).weight <= capacity) edge += bit;
    const Sums under = sums_where([&](int j) { return weights[j] < edge; });
    return under.count + min((capacity - under.weight) / edge, sums_where([&](int j) { return weights[j] == edge; }).count);
  }

  // The items over some profit fall short of the goal, and some of that profit make it up.
  __device__ int64 fewest_that_reach() const {
    int64 edge = 0;
    if (goal <= 0) return 0;
    for (int64 bit = 1LL << 61; bit; bit /= 2)
      if (sums_where([&](int j) { return profits[j] >= edge + bit; }).profit >= goal) edge += bit;
    const Sums over = sums_where([&](int j) { return profits[j] > edge; });
    return over.count + (edge ? (goal - over.profit - 1) / edge + 1 : 0);
  }

  __device__ Prices priced(Prices prices) const {
    const int64 k = prices.mu > 0 ? most_that_fit() : prices.mu < 0 ? fewest_that_reach() : 0;
    prices.gap = times(prices.lam, capacity) + times(prices.mu, k) - times(goal, prices.denominator) +
                 block_sum(n, [&](int j) { return counts(j) ? positive_part(reduced(prices, j, copies(j))) : Wide{}; });
    return prices;
  }

  // Finds prices with μ = 0, and roughly the smallest λ at which the items with r > 0 fit.
  __device__ Prices plain_prices() const {
    double low = 0x1p-62, high = 0x1p62, scale = 0x1p62;
    for (int halving = 0; halving < 58; halving++) {
      const double middle = sqrt(low * high);
      if (sums_where([&](int j) { return double(profits[j]) > middle * double(weights[j]); }).weight > capacity) low = middle;
      else high = middle;
    }
    while (high * scale > 0x1p62) scale /= 2;
    return priced({int64(high * scale), 0, int64(scale)});
  }

  __device__ Start fix(const Prices &prices) const {
    const Sums in = sums_where([&](int j) { return Wide{} < reduced(prices, j); });
    const int64 room = capacity - sums_where([&](int j) { return prices.gap < reduced(prices, j); }).weight;
    const int64 n_free = block_sum(n, [&](int j) { return int64(is_free(prices, j)); });
    return {in.weight - capacity, in.profit - goal, n_free, n_free * double(max(room, 0LL))};
  }

  // The free items, by rising rate, with equal ones side by side.
  __device__ void list_flips(const Prices &prices, int n_free, Flip *flips) const {
    __shared__ int listed;
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();  // the counter is clear
    for (int j = threadIdx.x; j < n; j += blockDim.x) {
      if (!is_free(prices, j)) continue;
      const double r = rounded(reduced(prices, j)) / prices.denominator;
      const int sign = r > 0 ? -1 : 1;
      flips[atomicAdd(&listed, 1)] = {r ? fabs(r) / weights[j] : 0, sign * weights[j], sign * profits[j], copies(j)};
    }
    block_sort(flips, n_free, [](Flip a, Flip b) {
      return a.rate != b.rate ? a.rate < b.rate : a.weight != b.weight ? a.weight < b.weight : a.profit < b.profit;
    });
  }
};

// Cell t stands for the excess weight start.excess + t * unit. Every thread has its own copy.
struct Window {
  const Flip *flips;
  Start start;
  int64 unit, removable, addable;
  double gap, lam;
  int64 low, high;
  int done;        // the flips that are used up
  int64 used, run;  // the copies used of the next flip, and of all that equal it

  // Joins equal flips in ones, twos, fours and so on, and moves to the cells that are of use after them.
  __device__ __forceinline__ Flip advance() {
    const auto same = [&](int i, int j) { return j < start.n_free && flips[i].weight == flips[j].weight && flips[i].profit == flips[j].profit; };
    const int first = done;
    int64 count = 0;
    while (count <= run && same(first, done)) {
      const int64 more = min(run + 1 - count, flips[done].copies - used);
      count += more, used += more;
      if (used == flips[done].copies) done++, used = 0;
    }
    const Flip flip{0, count * flips[first].weight, count * flips[first].profit};
    run = same(first, done) ? run + count : 0;
    removable += min(flip.weight, 0LL), addable -= max(flip.weight, 0LL);
    // fmin passes over the NaN of 0 / 0.
    const double rate = done < start.n_free ? flips[done].rate : INF;
    const double over = fmin(gap / rate, double(removable)), under = fmin(gap / fmin(rate, lam), addable + (lam ? gap / lam : INF));
    const double blur = 1 + (fabs(double(start.excess)) + over) * 0x1p-48;
    low = max(low + min(flip.weight, 0LL) / unit, int64(fmax((-under * MARGIN - start.excess - blur) / unit, -0x1p62)));
    high = min(high + max(flip.weight, 0LL) / unit, int64(fmin((over - start.excess + blur) / unit, 0x1p62)));
    return flip;
  }

  __device__ __forceinline__ bool goes_on() const { return done < start.n_free && low <= high; }
};

__device__ bool fits_in(Window window, int64 ring_cells) {
  for (int64 cells = 0; window.goes_on();) {
    const int64 low = window.low, high = window.high;
    window.advance();
    if (window.low > window.high) break;
    if (max(high, window.high) - ring_cells >= min(low, window.low) || (cells += window.high - window.low + 1) > MOST_CELLS) return false;
  }
  return true;
}

// Updates the table in place. Tiles go against the flip's direction, so that none reads what an earlier one
// wrote.
__device__ Finding fill_table(Window window, int64 *ring, int ring_cells) {
  constexpr int EACH = 4;
  const auto cell = [&](int64 t) -> int64 & { return ring[t & (ring_cells - 1)]; };
  if (threadIdx.x == 0) cell(0) = window.start.lead;
  while (window.goes_on()) {
    const int64 low = window.low, high = window.high;
    const Flip flip = window.advance();
    const int64 shift = flip.weight / window.unit;
    __syncthreads();  // the table is as the last flip left it
    for (int64 first = 0; first <= window.high - window.low; first += EACH * blockDim.x) {
      int64 places[EACH], leads[EACH];
      bool changes[EACH], beats = false;
#pragma unroll
      for (int k = 0; k < EACH; k++) {
        const int64 along = first + k * blockDim.x + threadIdx.x, t = places[k] = shift > 0 ? window.high - along : window.low + along;
        const bool inside = along <= window.high - window.low, was_inside = t >= low && t <= high;
        const int64 without = inside && was_inside ? cell(t) : NO_SET;
        const int64 source = inside && t - shift >= low && t - shift <= high ? cell(t - shift) : NO_SET;
        leads[k] = source == NO_SET ? NO_SET : source + flip.profit;
        changes[k] = inside && (!was_inside || leads[k] > without);
        beats |= leads[k] >= 0 && window.start.excess + t * window.unit <= 0;
      }
      if (__syncthreads_or(beats)) return BEATEN;  // the tile has been read
#pragma unroll
      for (int k = 0; k < EACH; k++)
        if (changes[k]) cell(places[k]) = leads[k];
    }
  }
  return NONE_BETTER;
}

// Searches the unfixed items, under the given prices or the plain ones, whichever leave fewer cells.
__device__ Finding solve_rest(const Items &items, Prices prices, Flip *flips, int64 *ring, int ring_cells) {
  const Prices plain = items.plain_prices();
  if (is_negative(plain.gap)) return NONE_BETTER;
  Start start = items.fix(prices);
  const Start other = items.fix(plain);
  if ((start.excess <= 0 && start.lead >= 0) || (other.excess <= 0 && other.lead >= 0)) return BEATEN;
  if (other.cells < start.cells) start = other, prices = plain;
  items.list_flips(prices, start.n_free, flips);
  const Sums range = block_sum(start.n_free, [&](int j) {
    const int64 weight = flips[j].copies * flips[j].weight;
    return Sums{max(-weight, 0LL), max(weight, 0LL)};
  });
  const int64 unit = block_divisor(start.n_free, [&](int j) { return max(flips[j].weight, -flips[j].weight); });
  // A gap of 0 must still let items with a rate of 0 go anywhere.
  const double gap = fmax(rounded(prices.gap) / prices.denominator * MARGIN, 1e-300);
  const Window window{flips, start, unit, range.profit, range.weight, gap, double(prices.lam) / prices.denominator};
  return fits_in(window, ring_cells) ? fill_table(window, ring, ring_cells) : TOO_LARGE;
}

__device__ Finding judge(const Batch &batch, int64 at, Flip *flips, int64 *ring, int ring_cells) {
  const int64 first = at * batch.width, claimed = batch.number(UPPER_BOUND, at);
  Items items{batch.profits + first, batch.weights + first, batch.counts ? batch.counts + first : nullptr, int(batch.sizes[at]), batch.capacities[at]};
  const Sums set = block_sum(batch.width, [&](int j) {
    const int64 taken = batch.copies_taken(first + j);
    const bool is_allowed = taken >= 0 && taken <= (j < items.n ? items.copies(j) : 0) && batch.selected[first + j] == (taken > 0);
    return !is_allowed ? Sums{0, 0, 1} : taken ? Sums{taken * items.profits[j], taken * items.weights[j], 0} : Sums{};
  });
  if (!set.count && set.weight > items.capacity) return OVERWEIGHT;
  if (set.count || set.profit != batch.number(PROFIT, at) || set.weight != batch.number(WEIGHT, at)) return WRONG_SUMS;
  Prices prices{batch.number(LAMBDA, at), batch.number(MU, at), batch.number(DENOMINATOR, at)};
  if (prices.lam < 0 || prices.denominator < 1 || max(max(prices.lam, prices.mu), prices.denominator) > 1LL << 62 ||
      prices.mu < -(1LL << 62) || claimed < set.profit)
    return WRONG_BOUND;

  const int64 divisor = block_divisor(items.n, [&](int j) { return items.counts(j) ? items.profits[j] : 0; });
  items.capacity -= items.capacity % block_divisor(items.n, [&](int j) { return items.counts(j) ? items.weights[j] : 0; });
  items.goal = set.profit < 0 ? 0 : (set.profit / divisor + 1) * divisor;
  prices = items.priced(prices);
  if (is_negative(prices.gap)) return BOUND_MET;
  if (set.profit < claimed && (claimed < items.goal || (claimed - items.goal) / divisor < quotient(prices.gap, prices.denominator) / divisor))
    return WRONG_BOUND;
  const Finding finding = solve_rest(items, prices, flips, ring, ring_cells);
  return finding == BEATEN && set.profit < claimed ? NOT_OPTIMAL : finding;
}

// Each block has `width` flips and a ring.
template <int THREADS>
__global__ void __launch_bounds__(THREADS, THREADS == 1024 ? 1 : 2)
    certify(Batch batch, Queue queue, Flip *flips, int64 *rings, int ring_cells, Finding *findings) {
  for (int64 at; (at = queue.next()) >= 0;) {
    const Finding finding = judge(batch, at, flips + blockIdx.x * batch.width, rings + int64(blockIdx.x) * ring_cells, ring_cells);
    if (threadIdx.x == 0) findings[at] = finding;
  }
}
