// Kaminsky's random walk, with the steps of cpu/walk.py. problem/walk.py explains them.
//
// A thread owns one walker at a time, and a block a stretch of one instance's walkers. With IN_SHARED, shared
// memory holds the items (16 bytes each) and every thread's order (2 bytes an item, rounded up to 4); otherwise
// the orders are in `scratch`, 4 bytes an item. A thread can pause after any 4,096 steps and after any walk, and an
// order in shared memory then waits in `scratch` too. Limits: 2^32 walkers, 2^22 items.
#include "../../_runtime/headers/splitmix.cuh"
#include "../problem/reductions.cuh"
#include "../problem/batch.cuh"
#include "../problem/queue.cuh"

constexpr int STEPS_PER_CLOCK_CHECK = 1 << 12;

struct Found {
  int64 profit, walker, step;
};

// All that a thread needs to go on, but its order. Times count from the start of the task, without its pauses.
struct Progress {
  Found found, best;  // of the present walk, and of those before it
  int64 done, profit, weight, started_ns, spent_ns;
  unsigned present;
  Ending ending;
};
static_assert(sizeof(Progress) == 96, "as in walk.py");

// Passed by value, and built by walk.py.
struct Walks {
  const uint64 *keys;
  int64 walkers, steps, most_ns;
  int64 *profits;  // (count, walkers), or null
  unsigned *scratch;
  Progress *paused;  // one for each thread
};

template <bool IN_SHARED>
struct Walker {
  const int64 *profits, *weights;
  int64 capacity, ceiling;
  unsigned n, words;
  longlong2 *items;
  unsigned *own, *kept;

  __device__ __forceinline__ Walker(const Batch &batch, int64 at, unsigned *scratch)
      : profits(batch.profits + at * batch.width), weights(batch.weights + at * batch.width), capacity(batch.capacities[at]),
        ceiling(batch.ceilings[at]), n(batch.sizes[at]), words(IN_SHARED ? batch.width / 2 + 1 : batch.width) {
    extern __shared__ longlong2 staged[];
    items = staged, kept = scratch + int64(blockIdx.x) * words * blockDim.x + threadIdx.x;
    own = IN_SHARED ? reinterpret_cast<unsigned *>(staged + batch.width) + threadIdx.x : kept;
    __syncthreads();  // the last instance's items are no longer read
    for (int j = threadIdx.x; IN_SHARED && j < n; j += blockDim.x) items[j] = {profits[j], weights[j]};
    __syncthreads();  // the items are in place
  }

  // A thread's entries all lie in its own bank of shared memory.
  __device__ __forceinline__ auto &order(unsigned place) const {
    if constexpr (IN_SHARED) return reinterpret_cast<unsigned short *>(own + place / 2 * blockDim.x)[place % 2];
    else return own[int64(place) * blockDim.x];
  }

  __device__ __forceinline__ void pause(const Walks &walks, const Progress &progress) const {
    walks.paused[blockIdx.x * blockDim.x + threadIdx.x] = progress;
    for (unsigned k = 0; IN_SHARED && k < words; k++) kept[k * blockDim.x] = own[k * blockDim.x];
  }

  __device__ __forceinline__ Progress resume(const Walks &walks) const {
    for (unsigned k = 0; IN_SHARED && k < words; k++) own[k * blockDim.x] = kept[k * blockDim.x];
    return walks.paused[blockIdx.x * blockDim.x + threadIdx.x];
  }

  // Begins a walk, or goes on with one of which some steps are done. The task's time began at `origin_ns`.
  __device__ __forceinline__ Ending walk(uint64 key, int64 steps, int64 origin_ns, int64 most_ns, Progress &progress) const {
    auto &[found, best, done, profit, weight, started_ns, spent_ns, present, ending] = progress;
    if (!done) {
      started_ns = now_ns() - origin_ns, found.profit = found.step = profit = weight = present = 0;
      for (unsigned j = 0; j < n; j++) order(j) = j;
    }
    while (done < steps && n) {
      int record = 0;
      const int count = min(steps - done, int64(STEPS_PER_CLOCK_CHECK));
      uint64 step = done;
#pragma unroll 4
      for (int k = 0; k < count; k++, step++) {
        const uint64 chance = draw(key, step) & ~1ULL;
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
      if ((done += count) == steps) break;
      const int64 now = now_ns();
      // Leave time for the replay, which may take as long as this walk has.
      if (2 * (now - origin_ns - started_ns) > most_ns - started_ns) return OUT_OF_TIME;
      if (now >= pause_ns) return PAUSED;
    }
    return FINISHED;
  }
};

// A task is one of the `parts` of an instance's walkers. `bests` is (4, count, parts): the best profit, its walker
// and step, and the Ending.
template <bool IN_SHARED>
__global__ void __launch_bounds__(256) explore(Queue queue, Batch batch, Walks walks, int parts, int64 *bests) {
  for (Task task = queue.first(); task.at >= 0; task = queue.next()) {
    const int64 at = task.at / parts, part = task.at % parts, rounds = (walks.walkers + blockDim.x - 1) / blockDim.x;
    const int64 first = rounds * part / parts * blockDim.x, last = min(rounds * (part + 1) / parts * blockDim.x, walks.walkers);
    const Walker<IN_SHARED> walker(batch, at, walks.scratch);
    Progress own{{0, first + threadIdx.x}};
    own.ending = own.found.walker < last ? RUNNING : FINISHED;
    if (task.resumes) own = walker.resume(walks);
    const int64 origin_ns = now_ns() - own.spent_ns;
    while (own.ending == RUNNING) {
      const Ending ending = walker.walk(draw(walks.keys[at], own.found.walker), walks.steps, origin_ns, walks.most_ns, own);
      if (ending == PAUSED) break;
      if (walks.profits) walks.profits[at * walks.walkers + own.found.walker] = own.found.profit;
      if (own.found.profit > own.best.profit) own.best = own.found;
      own.found.walker += blockDim.x, own.done = 0;
      const int64 now = now_ns();
      if (ending == OUT_OF_TIME || own.found.walker >= last) own.ending = ending;
      else if (now - origin_ns > walks.most_ns) own.ending = OUT_OF_TIME;
      else if (now >= pause_ns) break;
    }
    own.spent_ns = now_ns() - origin_ns;
    if (__syncthreads_or(own.ending == RUNNING)) return walker.pause(walks, own), queue.pause(task);
    const bool late = __syncthreads_or(own.ending == OUT_OF_TIME);
    const Found best = across_block(own.best, [](Found a, Found b) { return a.profit > b.profit || (a.profit == b.profit && a.walker < b.walker) ? a : b; });
    if (threadIdx.x) continue;
    int64 *const column = bests + task.at, row = queue.count;
    column[0] = best.profit, column[row] = best.walker, column[2 * row] = best.step, column[3 * row] = late ? OUT_OF_TIME : FINISHED;
  }
}

// A block of one thread owns an instance. The replay has no time limit.
template <bool IN_SHARED>
__global__ void replay(Queue queue, Batch batch, Walks walks) {
  for (Task task = queue.first(); task.at >= 0; task = queue.next()) {
    const int64 at = task.at;
    const Walker<IN_SHARED> walker(batch, at, walks.scratch);
    Progress own = task.resumes ? walker.resume(walks) : Progress{};
    const uint64 key = draw(walks.keys[at], batch.number(BEST_WALKER, at));
    if (walker.walk(key, batch.number(BEST_STEP, at), now_ns(), 1LL << 62, own) == PAUSED) return walker.pause(walks, own), queue.pause(task);
    for (unsigned place = 0; place < own.present; place++) batch.selected[at * batch.width + walker.order(place)] = 1;
  }
}
