// Kaminsky's random walk, with the steps of cpu/walk.py. problem/walk.py explains them.
//
// A thread owns one walker at a time, and a block a stretch of one instance's walkers. With IN_SHARED, shared
// memory holds the items (16 bytes each) and every thread's order (2 bytes an item, rounded up to 4); otherwise
// the orders are in `scratch`, 4 bytes an item. Limits: 2^32 walkers, 2^22 items.
#include "../../_runtime/headers/splitmix.cuh"
#include "../problem/reductions.cuh"
#include "../problem/batch.cuh"

constexpr int STEPS_PER_CLOCK_CHECK = 1 << 12;

// Passed by value, and built by walk.py.
struct Walks {
  const uint64 *keys;
  int64 walkers, steps, most_ns;
  int64 *profits;  // (count, walkers), or null
  unsigned *scratch;
};

struct Found {
  int64 profit, walker, step;
};

template <bool IN_SHARED>
struct Walker {
  const int64 *profits, *weights;
  int64 capacity, ceiling;
  unsigned n, present;
  longlong2 *items;
  unsigned *own;

  __device__ __forceinline__ Walker(const Batch &batch, int64 at, unsigned *scratch)
      : profits(batch.profits + at * batch.width), weights(batch.weights + at * batch.width),
        capacity(batch.capacities[at]), ceiling(batch.ceilings[at]), n(batch.sizes[at]) {
    extern __shared__ longlong2 staged[];
    items = staged;
    own = (IN_SHARED ? reinterpret_cast<unsigned *>(staged + batch.width) : scratch + blockIdx.x * batch.width * blockDim.x) + threadIdx.x;
    __syncthreads();  // the last instance's items are no longer read
    for (int j = threadIdx.x; IN_SHARED && j < n; j += blockDim.x) items[j] = {profits[j], weights[j]};
    __syncthreads();  // the items are in place
  }

  // A thread's entries all lie in its own bank of shared memory.
  __device__ __forceinline__ auto &order(unsigned place) const {
    if constexpr (IN_SHARED) return reinterpret_cast<unsigned short *>(own + place / 2 * blockDim.x)[place % 2];
    else return own[int64(place) * blockDim.x];
  }

  // Returns whether there was time for all the steps.
  __device__ __forceinline__ bool walk(uint64 key, int64 steps, int64 deadline_ns, Found &found) {
    const int64 started_ns = now_ns();
    for (unsigned j = 0; j < n; j++) order(j) = j;
    int64 profit = 0, weight = 0;
    found.profit = found.step = present = 0;
    for (int64 done = 0; done < steps && n; done += STEPS_PER_CLOCK_CHECK) {
      // Leave time for the replay, which may take as long as this walk has.
      if (done && 2 * (now_ns() - started_ns) > deadline_ns - started_ns) return false;
      int record = 0;
      const int count = min(steps - done, int64(STEPS_PER_CLOCK_CHECK));
#pragma unroll 4
      for (int k = 0; k < count; k++) {
        const uint64 chance = draw(key, done + k) & ~1ULL;
        const bool adds = (present == 0) | ((weight < ceiling) & (present < n));
        const unsigned choices = adds ? n - present : present, edge = adds ? present : present - 1;
        const unsigned place = (adds ? present : 0) + unsigned(((chance >> 32) * choices + __umulhi(unsigned(chance), choices)) >> 32);
        const unsigned j = order(place), other = order(edge);
        const longlong2 item = IN_SHARED ? items[j] : longlong2{__ldg(profits + j), __ldg(weights + j)};
        order(place) = other, order(edge) = j;
        present += adds ? 1 : -1, profit += adds ? item.x : -item.x, weight += adds ? item.y : -item.y;
        if ((weight <= capacity) & (profit > found.profit)) found.profit = profit, record = k + 1;
      }
      if (record) found.step = done + record;
    }
    return true;
  }
};

// `bests` is (4, count, parts): the best profit, its walker and step, and the Ending. A launch takes the
// instances from `first_instance` on.
template <bool IN_SHARED>
__global__ void __launch_bounds__(256) explore(Batch batch, Walks walks, int64 first_instance, int parts, int64 *bests) {
  const int64 at = first_instance + blockIdx.x / parts, part = blockIdx.x % parts, deadline_ns = now_ns() + walks.most_ns;
  const int64 rounds = (walks.walkers + blockDim.x - 1) / blockDim.x, first = rounds * part / parts * blockDim.x;
  const int64 last = min(rounds * (part + 1) / parts * blockDim.x, walks.walkers);
  Walker<IN_SHARED> walker(batch, at, walks.scratch);
  Found best{};
  bool late = false;
  for (Found found{0, first + threadIdx.x}; found.walker < last && !late; found.walker += blockDim.x) {
    late = !walker.walk(draw(walks.keys[at], found.walker), walks.steps, deadline_ns, found);
    late |= found.walker + blockDim.x < last && now_ns() > deadline_ns;
    if (walks.profits) walks.profits[at * walks.walkers + found.walker] = found.profit;
    if (found.profit > best.profit) best = found;
  }
  late = __syncthreads_or(late);
  best = across_block(best, [](Found a, Found b) { return a.profit > b.profit || (a.profit == b.profit && a.walker < b.walker) ? a : b; });
  if (threadIdx.x) return;
  const int64 row = batch.count * parts;
  bests += at * parts + part;
  bests[0] = best.profit, bests[row] = best.walker, bests[2 * row] = best.step, bests[3 * row] = late ? OUT_OF_TIME : FINISHED;
}

// A block of one thread owns an instance.
template <bool IN_SHARED>
__global__ void replay(Batch batch, Walks walks) {
  for (int64 at = blockIdx.x; at < batch.count; at += gridDim.x) {
    Walker<IN_SHARED> walker(batch, at, walks.scratch);
    Found found;
    walker.walk(draw(walks.keys[at], batch.number(BEST_WALKER, at)), batch.number(BEST_STEP, at), 0x7fffffffffffffffLL, found);
    for (unsigned place = 0; place < walker.present; place++) batch.selected[at * batch.width + walker.order(place)] = 1;
  }
}
