// One turn of the exact search, with the steps of core.py, which explains them.
//
// A team owns an instance: one block, which takes instances from a queue, or all the blocks of a cooperative
// launch. The team's first warp plans each step, and all threads merge (merge.cuh). A turn pauses between two steps
// when the launch's time is up. One that stops for its own time or memory has its best set written out, and the
// whole GPU's can be resumed with more memory.
// Limits: 2^30 states, 2^22 items.
#include "../../_runtime/headers/team.cuh"
#include "../problem/queue.cuh"
#include "merge.cuh"
#include "reduction.cuh"

// A team's memory, built by solve.py. When each block is a team, their shares lie one after another.
struct Room {
  State *states, *spare;
  uint64 *history;
  int64 *notes;  // for each step its piece, where each save begins, and two numbers for each entry
  int64 n_states, n_trails, most_steps, n_notes;
};

struct Turn {
  const int64 *by_weight;
  int64 most_work, most_ns;
  int64 is_first, resumes, launch_ns;  // only the whole GPU reads these
};

struct Best {
  int64 profit, steps;  // steps is -1 for a set from an earlier turn
  uint64 trail;
  int64 paired;
};

struct Search {
  int64 size, saved, work, aimed_work;  // solve.py reads these four
  int64 steps, pairs_at, deadline_ns;
  int64 floor;  // sets with no more profit than this may be missed
  int ending;
  Piece piece;  // planned and not yet merged, if its length is not 0
  Best best;
  Record record;
  Undecided rest;
  Step step;
};
static_assert(sizeof(Search) <= 1024, "as in solve.py");

// Returns the profit just under the counting bound, or 0 if aiming at that bound is of no use.
__device__ __noinline__ int64 aim(const Ranking &r) {
  if (r.counted.valid_from == NEVER) return 0;
  const Wide unit = times(r.divisor, r.counted.denominator);
  const int64 n_fixed = block_sum(r.n, [&](int j) {
    const Wide gain = r.counted.reduced(r.items[j].profit, r.items[j].weight, 1);
    return int64(unit <= gain || is_negative(gain + unit));
  });
  const int64 floor = 4 * n_fixed >= r.n ? r.upper_bound(r.counted) - r.divisor : 0;
  return floor >= r.counted.valid_from ? floor : 0;
}

// What the first block of a team does between merges.
struct Leader {
  Search &s;
  const Room &room;
  int width;

  __device__ __forceinline__ int64 *piece_at(int64 step) const { return room.notes + 2 * step; }
  __device__ __forceinline__ int64 *saved_at() const { return piece_at(room.most_steps); }
  __device__ __forceinline__ int64 *left() const { return saved_at() + room.most_steps / PERIOD + 1; }
  __device__ __forceinline__ int64 *flipped() const { return left() + width + 1; }

  // With `aims`, it looks only for a set that meets the counting bound, if that is of use.
  __device__ void begin(const Ranking &r, const int64 *by_weight, int64 profit, bool aims) const {
    Undecided rest{r, by_weight, left(), int(r.n_greedy - 1), int(r.n_greedy)};
    rest.removable_weight = r.greedy.weight;
    rest.gain = block_sum(r.n, [&](int j) { return positive_part(rest.gain_of(r.counted, rest.flip(j, r.copies(j)))); });
    rest.addable_profit = block_sum(r.n, [&](int j) { return max(rest.flip(j, rest.left[j] = r.copies(j)).profit, 0LL); });
    const int64 floor = aims ? aim(r) : 0;
    if (threadIdx.x) return;
    s.floor = floor;
    s.size = 1, s.saved = s.work = s.steps = s.pairs_at = s.piece.length = s.record.profit = 0;
    s.best = {profit, profit == r.greedy.profit ? 0 : -1, 0, -1}, s.rest = rest;
    room.states[0] = {{r.greedy.weight - r.capacity, r.greedy.profit}, {0, r.greedy.count - r.counted.k}};
  }

  // Plans the next step, on the first warp only. The search's ending is RUNNING if there is a step to take.
  __device__ __noinline__ void plan(int64 most_work, bool may_pause) const {
    const int64 floor = max(s.floor, s.best.profit);
    Piece piece = s.piece;
    if (!piece.length && s.size && !s.rest.cannot_beat(floor, {})) piece = s.rest.next_piece(floor);
    __syncwarp();  // the floor and the piece have been read
    if (threadIdx.x == 0) s.floor = floor, s.piece = piece, s.ending = prepare_step(most_work, may_pause);
  }

  __device__ __forceinline__ Ending prepare_step(int64 most_work, bool may_pause) const {
    const Undecided &rest = s.rest;
    const Ranking &r = rest.r;
    if (!s.piece.length) return s.best.profit < s.floor ? STARTS_AGAIN : FINISHED;
    const bool saves = s.steps && s.steps % PERIOD == 0;
    if (s.work > most_work) return OUT_OF_WORK;
    const int64 now = now_ns();
    if (now > s.deadline_ns) return OUT_OF_TIME;
    if (may_pause && now >= pause_ns) return PAUSED;
    if (2 * s.size > room.n_states || s.saved + saves * s.size > room.n_trails) return OUT_OF_MEMORY;
    // If no item is left, removing weight has an infinite cost, and adding weight gains nothing.
    s.step = {s.size, s.best.profit, s.floor + r.divisor, s.piece, 1ULL << s.steps % PERIOD, saves ? room.history + s.saved : nullptr,
              rest.out >= 0 ? r.items[rest.out] : Item{1, 0}, rest.into < r.n ? r.items[rest.into] : Item{0, 1},
              rest.removable_weight, rest.addable_profit, s.floor >= r.counted.valid_from, r.counted, rest.gain};
    if (saves) saved_at()[s.steps / PERIOD] = s.saved, s.saved += s.size;
    piece_at(s.steps)[0] = s.piece.first, piece_at(s.steps)[1] = s.piece.length, s.steps++;
    s.work += s.size, s.piece.length = 0;
    return RUNNING;
  }

  // Takes in a merge's outcome, and tries each undecided item if that is due.
  __device__ void follow_up(const State *states, unsigned size) const {
    if (threadIdx.x == 0 && s.record.profit > s.best.profit) s.best = {s.record.profit, s.steps, s.record.trail, -1};
    if (threadIdx.x == 0) s.size = size;
    if (s.work < s.pairs_at) return;
    Best own{-1};
    for (int j = threadIdx.x; j < s.rest.r.n; j += blockDim.x) {
      if (!s.rest.left[j]) continue;
      const Piece piece = s.rest.flip(j, 1);
      unsigned low = 0, high = size;
      while (low < high) {
        const unsigned middle = (low + high) / 2;
        if (states[middle].sum.excess <= -piece.weight) low = middle + 1;
        else high = middle;
      }
      if (low && states[low - 1].sum.profit + piece.profit > own.profit)
        own = {states[low - 1].sum.profit + piece.profit, s.steps, states[low - 1].past.trail, j};
    }
    // Its barriers also keep pairs_at as it is until all have read it.
    own = across_block(own, [](Best a, Best b) { return a.profit > b.profit || (a.profit == b.profit && a.paired < b.paired) ? a : b; });
    if (threadIdx.x) return;
    if (own.profit > s.best.profit) s.best = own;
    s.pairs_at = s.work + s.work / 2 + s.rest.r.n;
  }

  // Writes the best set. A piece flips the first free copies from its entry on, since they are all equal.
  __device__ void trace(const Batch &batch, int64 at, const Ranked &ranked) const {
    const Ranking &r = s.rest.r;
    if (s.best.steps < 0) return;
    int64 *const flips = flipped();
    for (int j = threadIdx.x; j < r.n; j += blockDim.x) flips[j] = j == s.best.paired;
    __syncthreads();  // only the paired item is flipped
    uint64 trail = s.best.trail;
    for (int step = s.best.steps - 1; step >= 0 && threadIdx.x == 0; step--) {
      if (trail >> step % PERIOD & 1) {
        for (int64 j = piece_at(step)[0], due = piece_at(step)[1]; due; j++) {
          const int64 copies = min(due, r.copies(j) - flips[j]);
          flips[j] += copies, due -= copies;
        }
      }
      if (step && step % PERIOD == 0) trail = room.history[saved_at()[step / PERIOD] + (trail >> PERIOD)];
    }
    __syncthreads();  // the flips are complete
    write_set(batch, at, r, ranked, flips);
    __syncthreads();  // the search's numbers are no longer read
  }

  // Keeps the best set that aiming at the bound has met, and searches again without that aim.
  __device__ __forceinline__ void start_again(const Batch &batch, int64 at, const Ranked &ranked) const {
    trace(batch, at, ranked);
    if (threadIdx.x == 0) s.aimed_work = s.work;
    begin(ranked.core, nullptr, s.best.profit, false);
  }
};

// `spent_ns` has the time that each instance has had, and `paused` has a place for each block.
template <int THREADS>
__global__ void __launch_bounds__(THREADS, 512 / THREADS)
    search_in_blocks(Queue queue, Batch batch, const Ranked *rankings, Room room, Turn turn, int64 *spent_ns, Search *paused) {
  __shared__ Search s;
  room.states += blockIdx.x * room.n_states, room.spare += blockIdx.x * room.n_states;
  room.history += blockIdx.x * room.n_trails, room.notes += blockIdx.x * room.n_notes;
  const Leader leader{s, room, int(batch.width)};
  for (Task task = queue.first(); task.at >= 0; task = queue.next()) {
    const int64 at = task.at;
    if (threadIdx.x == 0) {
      if (task.resumes) s = paused[blockIdx.x];
      else s.aimed_work = 0;
      s.deadline_ns = now_ns() + turn.most_ns - spent_ns[at];
    }
    if (!task.resumes) leader.begin(rankings[at].core, nullptr, rankings[at].core.greedy.profit, true);
    for (bool has_merged = false;; has_merged = true) {
      __syncthreads();  // the last step's numbers have been read
      if (threadIdx.x < 32) leader.plan(turn.most_work, has_merged);
      __syncthreads();  // the step is planned
      if (s.ending == STARTS_AGAIN) {
        leader.start_again(batch, at, rankings[at]);
        continue;
      }
      if (s.ending != RUNNING) break;
      // The two lists take turns, and the first step reads `states`.
      State *const old = s.steps % 2 ? room.states : room.spare, *const states = s.steps % 2 ? room.spare : room.states;
      const unsigned size = merge<THREADS>(s.step, old, 0, 2 * s.step.size, states, s.record);
      __syncthreads();  // the new list and the record are complete
      leader.follow_up(states, size);
    }
    if (s.ending != PAUSED) leader.trace(batch, at, rankings[at]);
    if (threadIdx.x == 0) {
      batch.number(PROFIT, at) = s.best.profit, batch.number(ENDING, at) = s.ending, batch.number(N_STATES, at) = s.work + s.aimed_work;
      spent_ns[at] = now_ns() - s.deadline_ns + turn.most_ns;
    }
    if (s.ending == PAUSED) {
      if (threadIdx.x == 0) paused[blockIdx.x] = s;
      return queue.pause(task);
    }
  }
}

// `signals` starts as zeros, and has two words for the barrier and one for each block.
template <int THREADS>
__global__ void __launch_bounds__(THREADS, 512 / THREADS)
    search_in_team(Batch batch, const Ranked *rankings, int64 at, Room room, Turn turn, Search *search, uint64 *signals) {
  __shared__ Step step;
  Search &s = *search;
  Team<false> team{signals, int(gridDim.x)};
  const Leader leader{s, room, int(batch.width)};
  const bool plans = blockIdx.x == 0 && threadIdx.x == 0;
  uint64 *const counts = signals + 2;
  const Ranked &ranked = rankings[at];
  if (plans) s.deadline_ns = now_ns() + turn.most_ns, pause_ns = now_ns() + turn.launch_ns;
  if (plans && !turn.resumes) s.aimed_work = 0;
  if (blockIdx.x == 0 && !turn.resumes)
    leader.begin(ranked.core, turn.by_weight, turn.is_first ? ranked.core.greedy.profit : batch.number(PROFIT, at), turn.is_first);
  for (bool has_merged = false;; has_merged = true) {
    __syncthreads();  // the last step's numbers have been read
    if (blockIdx.x == 0 && threadIdx.x < 32) leader.plan(turn.most_work, has_merged);
    team.any(false);  // the step is planned
    if (s.ending == STARTS_AGAIN) {
      if (blockIdx.x == 0) leader.start_again(batch, at, ranked);
      team.any(false);  // every block has read the ending
      continue;
    }
    if (s.ending != RUNNING) break;
    if (threadIdx.x < sizeof(Step) / 8) reinterpret_cast<int64 *>(&step)[threadIdx.x] = reinterpret_cast<int64 *>(&s.step)[threadIdx.x];
    __syncthreads();  // the block has its copy
    constexpr int64 TILE = EACH * THREADS;
    const int64 candidates = 2 * step.size, share = (candidates + gridDim.x * TILE - 1) / (gridDim.x * TILE) * TILE;
    const unsigned first = min(blockIdx.x * share, candidates), last = min(first + share, candidates);
    const unsigned kept = merge<THREADS>(step, room.states, first, last, room.spare + first, s.record);
    if (threadIdx.x == 0) counts[blockIdx.x] = kept;
    team.any(false);  // each block's part is complete, and the old list is no longer read
    const Sums sizes = block_sum(gridDim.x, [&](int other) { return Sums{int64(other < blockIdx.x ? counts[other] : 0), 0, int64(counts[other])}; });
    const longlong2 *from = reinterpret_cast<longlong2 *>(room.spare + first);
    longlong2 *to = reinterpret_cast<longlong2 *>(room.states + sizes.profit);
    for (unsigned k = threadIdx.x; k < 2 * kept; k += 8 * THREADS) {
      longlong2 halves[8];
#pragma unroll
      for (int part = 0; part < 8; part++) halves[part] = from[min(k + part * THREADS, 2 * kept - 1)];
#pragma unroll
      for (int part = 0; part < 8; part++)
        if (k + part * THREADS < 2 * kept) to[k + part * THREADS] = halves[part];
    }
    team.any(false);  // the parts are joined
    if (blockIdx.x == 0) leader.follow_up(room.states, sizes.count);
  }
  if (blockIdx.x == 0 && s.ending != PAUSED) leader.trace(batch, at, ranked);
  if (plans) batch.number(PROFIT, at) = s.best.profit, batch.number(ENDING, at) = s.ending;
}
