// The verifier. cpu.py explains the bound and the fixing; here the rest is solved in a table.
//
// A block owns an instance, which it takes from a queue. The table has the best profit for each weight in a
// window that moves with each flip, as far as the gap allows, and lies in a ring of 2^k cells. A rest that does
// not fit in the ring, or takes over 2^31 cells in all, is TOO_LARGE. A block can pause after any flip.
// Limit: 2^22 items.
#include "../problem/reductions.cuh"
#include "../problem/batch.cuh"
#include "../problem/queue.cuh"

// UNDECIDED is used only inside a launch, while a table is not yet full.
enum Finding : signed char { FROM_PYTHON(knapsack.records.Finding), UNDECIDED };

constexpr int64 NO_SET = -0x7fffffffffffffffLL, MOST_CELLS = 1LL << 31;
constexpr double MARGIN = FROM_PYTHON(knapsack.problem.limits.MARGIN);
constexpr int FEW_FREE = FROM_PYTHON(knapsack.problem.limits.FEW_FREE);

// `gap` is the bound less the goal, times the denominator.
struct Prices {
  int64 lam, mu, denominator;
  Wide gap;

  PORTABLE bool are_in_range() const { return lam >= 0 && denominator >= 1 && max(max(lam, mu), denominator) <= 1LL << 62 && mu >= -(1LL << 62); }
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

// The flips that are left of a list, and the number of different ones that were counted as copies of another.
struct Pooled {
  int n_flips, n_packs;
};

// Joins equal flips, which lie side by side. With `pools`, a flip that is m times the last becomes m copies of it,
// if that has m - 1 copies already: the two then make the same sums. For one thread only.
__device__ Pooled join_flips(Flip *flips, int n, bool pools) {
  if (!n) return {};
  Pooled pooled{};
  Flip base = flips[0];
  int64 last_weight = base.weight, m = 1;
  for (int j = 1; j < n; j++) {
    const Flip flip = flips[j];
    const bool is_new = flip.weight != last_weight;
    if (is_new) m = pools && base.weight && flip.rate == base.rate ? flip.weight / base.weight : 0, last_weight = flip.weight;
    if (m > 0 && m <= base.copies + 1 && flip.weight == m * base.weight && flip.profit == m * base.profit)
      base.copies += m * flip.copies, pooled.n_packs += is_new;
    else flips[pooled.n_flips++] = base, base = flip, m = 1;
  }
  flips[pooled.n_flips++] = base;
  return pooled;
}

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

  __device__ Prices priced(Prices prices) const { return priced_at(prices, prices.mu > 0 ? most_that_fit() : prices.mu < 0 ? fewest_that_reach() : 0); }

  // The gap holds for sets of up to k items if μ > 0, and of at least k if μ < 0.
  __device__ Prices priced_at(Prices prices, int64 k) const {
    prices.gap = times(prices.lam, capacity) + times(prices.mu, k) - times(goal, prices.denominator) +
                 block_sum(n, [&](int j) { return counts(j) ? positive_part(reduced(prices, j, copies(j))) : Wide{}; });
    return prices;
  }

  // Returns the prices of one half of the sets, if the hints show that the other half has no better set.
  __device__ Prices hinted(const Batch &batch, int64 at, const Prices &given) const {
    const auto hint = [&](int row) { return Prices{batch.number(row, at), batch.number(row + 1, at), batch.number(row + 2, at)}; };
    const int64 k = batch.number(SPLIT, at);
    Prices few = hint(FEW_LAMBDA), many = hint(MANY_LAMBDA);
    if (k < 0 || k >= 1LL << 62 || few.mu <= 0 || many.mu >= 0 || !few.are_in_range() || !many.are_in_range()) return given;
    few = priced_at(few, k), many = priced_at(many, k + 1);
    return is_negative(few.gap) ? many : is_negative(many.gap) ? few : given;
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

  // Lists the free items by rising rate, and joins those that it can.
  __device__ __noinline__ Pooled list_flips(const Prices &prices, int n_free, Flip *flips) const {
    __shared__ int listed;
    __shared__ Pooled pooled;
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();  // the counter is clear
    for (int j = threadIdx.x; j < n; j += blockDim.x) {
      if (!is_free(prices, j)) continue;
      // In lowest terms, an item and its multiples get the same rate to the last bit.
      const int64 common = prices.mu ? 1 : common_divisor(profits[j], weights[j]), weight = weights[j] / common;
      const double r = rounded(times(profits[j] / common, prices.denominator) - times(weight, prices.lam) - times(1, prices.mu)) / prices.denominator;
      const int sign = r > 0 ? -1 : 1;
      flips[atomicAdd(&listed, 1)] = {r ? fabs(r) / weight : 0, sign * weights[j], sign * profits[j], copies(j)};
    }
    block_sort(flips, n_free, [](Flip a, Flip b) {
      if (a.rate != b.rate) return a.rate < b.rate;
      if ((a.profit < 0) != (b.profit < 0)) return a.profit < 0;
      return a.weight != b.weight ? llabs(a.weight) < llabs(b.weight) : a.profit < b.profit;
    });
    if (threadIdx.x == 0) pooled = join_flips(flips, n_free, !prices.mu);
    __syncthreads();  // the flips are joined
    return pooled;
  }
};

// Cuts the flips' copies to those that a better set may flip, and moves the start by those that it must.
__device__ void limit_copies(Flip *flips, Start &start, double gap, double lam) {
  for (int j = threadIdx.x; j < start.n_free; j += blockDim.x) {
    const double most = gap / (flips[j].rate * llabs(flips[j].weight));
    if (most < flips[j].copies) flips[j].copies = min(flips[j].copies, int64(most) + 1);
  }
  __syncthreads();  // the gap pays for no further copy
  if (!start.n_free) return;
  // It pays for only so much weight of the others, and the first must make up the rest.
  const Flip first = flips[0];
  const double over = start.n_free > 1 ? gap / flips[1].rate : 0, under = over + gap / lam;
  if (!first.weight || !(under < 0x1p61)) return;
  const int64 low = (-int64(under) - 1 - start.excess) / first.weight, high = (int64(over) + 1 - start.excess) / first.weight;
  const int64 fewest = min(max(min(low, high), 0LL), first.copies), most = min(max(max(low, high), 0LL), first.copies);
  start.excess += fewest * first.weight, start.lead += fewest * first.profit;
  __syncthreads();  // the first flip has been read
  if (threadIdx.x == 0) flips[0].copies = most - fewest;
  __syncthreads();  // and cut
}

// Cell t stands for the excess weight start.excess + t * unit. Every thread has its own copy.
struct Window {
  const Flip *flips;
  Start start;
  int64 unit, removable, addable;
  double gap, lam;
  int64 low, high;
  int done;    // the flips that are used up
  int64 used;  // the copies used of the next

  // Takes a flip's copies in ones, twos, fours and so on, and moves to the cells that are of use after them.
  __device__ __forceinline__ Flip advance() {
    const Flip one = flips[done];
    const int64 count = min(used + 1, one.copies - used);
    const Flip flip{0, count * one.weight, count * one.profit};
    if ((used += count) == one.copies) done++, used = 0;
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
static_assert(sizeof(Window) <= 128, "as in cuda.py");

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
// wrote. Returns UNDECIDED if the launch's time is up.
__device__ __forceinline__ Finding fill_table(Window &window, int64 *ring, int ring_cells) {
  constexpr int EACH = 4;
  const auto cell = [&](int64 t) -> int64 & { return ring[t & (ring_cells - 1)]; };
  for (bool has_flipped = false; window.goes_on(); has_flipped = true) {
    // After this barrier the table is as the last flip left it.
    if (__syncthreads_or(has_flipped && threadIdx.x == 0 && now_ns() >= pause_ns)) return UNDECIDED;
    const int64 low = window.low, high = window.high;
    const Flip flip = window.advance();
    const int64 shift = flip.weight / window.unit;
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

// Prepares the search of the unfixed items, under the given prices or the plain ones, whichever leave fewer cells.
// The plain ones are also used if they let most items be pooled.
__device__ Finding open_window(const Items &items, Prices prices, const Prices &hinted, Flip *flips, int ring_cells, Window &window) {
  if (is_negative(hinted.gap)) return NONE_BETTER;
  const Prices plain = items.plain_prices();
  if (is_negative(plain.gap)) return NONE_BETTER;
  const Start other = items.fix(plain);
  if (other.n_free > FEW_FREE) prices = hinted;
  Start start = items.fix(prices);
  if ((start.excess <= 0 && start.lead >= 0) || (other.excess <= 0 && other.lead >= 0)) return BEATEN;
  bool is_plain = other.cells < start.cells;
  Pooled pooled{};
  if (is_plain || prices.mu) pooled = items.list_flips(plain, other.n_free, flips), is_plain |= pooled.n_packs >= pooled.n_flips;
  if (is_plain) start = other, prices = plain;
  else pooled = items.list_flips(prices, start.n_free, flips);
  start.n_free = pooled.n_flips;
  // A gap of 0 must still let items with a rate of 0 go anywhere.
  const double gap = fmax(rounded(prices.gap) / prices.denominator * MARGIN, 1e-300), lam = double(prices.lam) / prices.denominator;
  limit_copies(flips, start, gap, lam);
  if (start.excess <= 0 && start.lead >= 0) return BEATEN;
  const Sums range = block_sum(start.n_free, [&](int j) {
    const int64 weight = flips[j].copies * flips[j].weight;
    return Sums{max(-weight, 0LL), max(weight, 0LL)};
  });
  const int64 unit = block_divisor(start.n_free, [&](int j) { return llabs(flips[j].weight); });
  window = {flips, start, unit, range.profit, range.weight, gap, lam};
  return __syncthreads_or(threadIdx.x == 0 && fits_in(window, ring_cells)) ? UNDECIDED : TOO_LARGE;
}

// Makes all checks but the table's. If that is still needed, it returns UNDECIDED with the table's first window.
__device__ Finding judge(const Batch &batch, int64 at, Flip *flips, int ring_cells, Window &window) {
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
  if (!prices.are_in_range() || claimed < set.profit) return WRONG_BOUND;

  const int64 divisor = block_divisor(items.n, [&](int j) { return items.counts(j) ? items.profits[j] : 0; });
  items.capacity -= items.capacity % block_divisor(items.n, [&](int j) { return items.counts(j) ? items.weights[j] : 0; });
  items.goal = set.profit < 0 ? 0 : (set.profit / divisor + 1) * divisor;
  prices = items.priced(prices);
  if (is_negative(prices.gap)) return BOUND_MET;
  if (set.profit < claimed && (claimed < items.goal || (claimed - items.goal) / divisor < quotient(prices.gap, prices.denominator) / divisor))
    return WRONG_BOUND;
  return open_window(items, prices, items.hinted(batch, at, prices), flips, ring_cells, window);
}

// Each block has `width` flips, a place in `paused`, and a ring.
template <int THREADS>
__global__ void __launch_bounds__(THREADS, THREADS == 1024 ? 1 : 2)
    certify(Queue queue, Batch batch, Flip *flips, Window *paused, int64 *rings, int ring_cells, Finding *findings) {
  int64 *const ring = rings + int64(blockIdx.x) * ring_cells;
  for (Task task = queue.first(); task.at >= 0; task = queue.next()) {
    Window opened;
    Finding finding = task.resumes ? UNDECIDED : judge(batch, task.at, flips + blockIdx.x * batch.width, ring_cells, opened);
    if (finding == UNDECIDED) {
      Window window = task.resumes ? paused[blockIdx.x] : opened;
      if (!task.resumes && threadIdx.x == 0) ring[0] = window.start.lead;
      if ((finding = fill_table(window, ring, ring_cells)) == UNDECIDED) {
        if (threadIdx.x == 0) paused[blockIdx.x] = window;
        return queue.pause(task);
      }
    }
    const bool is_claimed = batch.number(PROFIT, task.at) == batch.number(UPPER_BOUND, task.at);
    if (threadIdx.x == 0) findings[task.at] = finding == BEATEN && !is_claimed ? NOT_OPTIMAL : finding;
  }
}
