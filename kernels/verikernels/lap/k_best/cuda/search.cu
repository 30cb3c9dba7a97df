// Murty's partition on the graph of small slacks, as cpu/search.py explains it, with the same results.
//
// A block ranks one problem. Its warps take the children of an entry in turn, and the results are then offered in
// the order of their places, so nothing depends on the block's size. Between two steps all state is in the
// workspaces or in `Progress`, which lets the block pause there.
#include "../../../_runtime/headers/pauses.cuh"
#include "candidates.cuh"
#include "cycles.cuh"

constexpr int FIRST_EDGES = FROM_PYTHON(lap.k_best.limits.FIRST_EDGES);
// Under a watchdog, a warp's searches in one step could follow at most about this many edges, or there is only one.
constexpr int EDGES_A_STEP = 1 << 22;

struct Search {
  const Problem &p;
  const SearchWorkspace &w;
  const NearWorkspace &near;
  Progress &progress;
  const int64 at;
  const int hub;  // its place

  PORTABLE Graph graph() const { return {p.cols + 1, w.last(at), w.column(at), w.slack(at), near.hub_slack(at)}; }
  PORTABLE Candidates candidates() const {
    return {p.k, near.slot_parent(at), near.slot_place(at), near.winners(at), near.keys(at)};
  }
  PORTABLE int *edges_of(int entry) const { return w.edge(at) + int64(entry) * p.height; }
  PORTABLE double *potentials_of(int entry) const { return w.potential(at) + int64(entry) * p.height; }

  PORTABLE CycleSearch cycle(int start, int lowest, double limit, double closing) const {
    const int own = threadIdx.x / 32 * (hub + 1);
    return {w.column(at), w.slack(at), near.span(at), near.potential(at), near.price(at), near.owner(at),
            near.distance(at) + own, near.seen(at) + own, hub, start, lowest, limit, closing};
  }

  // Only the child at an entry's own place has bars, so one warp at a time sets and reads them.
  PORTABLE void set_bars(int entry, int place, bool value) const {
    __syncwarp();  // the bars are not being read
    for (; threadIdx.x % 32 == 0 && entry > 0 && near.place(at)[entry] == place; entry = near.parent(at)[entry])
      near.is_barred(at)[near.left_column(at)[entry]] = value;
    __syncwarp();  // they are written
  }

  PORTABLE double run_under_bars(CycleSearch &search, int entry) const {
    const bool has_bars = entry > 0 && near.place(at)[entry] == search.start;
    if (has_bars) set_bars(entry, search.start, true), search.is_barred = near.is_barred(at);
    const double length = search.run();
    if (has_bars) set_bars(entry, search.start, false);
    return length;
  }

  PORTABLE void release(int place) const {
    const int j = w.column(at)[near.edge(at)[place]];
    near.owner(at)[j] = hub, near.price(at)[j] = near.hub_slack(at)[j];
  }

  PORTABLE void take(int place) const {
    const int edge = near.edge(at)[place], j = w.column(at)[edge];
    near.owner(at)[j] = place, near.price(at)[j] = w.slack(at)[edge] + near.potential(at)[place];
  }

  // Builds a larger graph, and loads the best assignment with each row's index as its place.
  PORTABLE void start_round(const int *best) const {
    const Graph g = graph();
    choose_reach(p, max(FIRST_EDGES, 2 * progress.n_positive), progress);
    build(p, best, g, progress.reach);
    for (int j = threadIdx.x; j < p.cols + p.rows; j += blockDim.x)
      near.owner(at)[j] = hub, near.price(at)[j] = g.hub_slack[j], near.is_barred(at)[j] = false;
    __syncthreads();  // the hub has every column
    for (int i = threadIdx.x; i < p.rows; i += blockDim.x) {
      near.span(at)[i] = {g.first(i), g.last[i]}, near.edge(at)[i] = g.first(i);
      near.potential(at)[i] = near.length(at)[i] = near.cheapest_change(at)[i] = 0;
      take(i);
    }
    if (threadIdx.x == 0) {
      near.span(at)[hub] = {g.first(p.rows), g.last[p.rows]}, near.potential(at)[hub] = 0, near.place(at)[0] = 0;
      progress = {progress.reach, 0, progress.reach, TRIES_ROWS, progress.n_positive, p.rows, 0, 0, 0};
    }
  }

  // Searches the places that are left, or some of them under a watchdog. Returns whether all are done.
  PORTABLE bool search_places(bool fixes_earlier) const {
    const int entry = progress.entry, n_places = progress.n_places;
    const double bound = progress.bound, room = bound - progress.excess;
    for (int quota = HAS_WATCHDOG ? 1 + EDGES_A_STEP / ((p.rows + 1) * (p.rows + p.cols + 1)) : n_places; quota--;) {
      const int place = __shfl_sync(WHOLE_WARP, threadIdx.x % 32 == 0 ? atomicAdd(&progress.next, 1) : 0, 0);
      if (place >= n_places) break;
      double length = room;
      if (near.cheapest_change(at)[place] < bound && near.length(at)[place] < room) {
        CycleSearch search = cycle(place, fixes_earlier ? place : 0, room, near.length(at)[place]);
        length = run_under_bars(search, entry);
        search.forget();
      }
      __syncwarp();  // the old length has been read
      if (threadIdx.x % 32 == 0) near.length(at)[place] = length;
    }
    __syncthreads();  // the lengths are written, and no warp takes another place
    return __syncthreads_and(progress.next >= n_places);
  }

  // Gives places to the rows that can change, once `length` has each row's cheapest change.
  PORTABLE void choose_places() const {
    const Graph g = graph();
    const double *change = near.length(at), reach = progress.reach;
    for (int i = threadIdx.x; i < p.rows; i += blockDim.x) {
      const double own = change[i];
      int place = FIXED;
      if (own < reach) {
        place = 0;
        for (int other = 0; other < p.rows; other++)
          place += (change[other] < reach) & ((change[other] > own) | ((change[other] == own) & (other < i)));
        near.span(at)[place] = {g.first(i), g.last[i]}, near.cheapest_change(at)[place] = own;
        near.edge(at)[place] = edges_of(0)[place] = g.first(i), potentials_of(0)[place] = 0;
      } else {
        atomicSub(&progress.n_places, 1);
      }
      w.place_of(at)[i] = near.owner(at)[g.column[g.first(i)]] = place;
    }
    candidates().empty(reach);
    __syncthreads();  // the places are known
    if (threadIdx.x == 0) candidates().set_keys(0, INF, INF), progress.stage = RANKS;
  }

  // Keeps the hub's edges to the columns that a row with a place can have. The bars serve as marks meanwhile.
  PORTABLE void trim_hub() const {
    const Graph g = graph();
    bool *is_wanted = near.is_barred(at);
    for (int place = threadIdx.x / 32; place < progress.n_places; place += blockDim.x / 32)
      for (int edge = near.span(at)[place].x + threadIdx.x % 32; edge < near.span(at)[place].y; edge += 32)
        is_wanted[g.column[edge]] = true;
    __syncthreads();  // the columns are marked
    if (threadIdx.x < 32) {
      int end = g.first(p.rows);
      for (int j = threadIdx.x; j - int(threadIdx.x) < p.cols + p.rows; j += 32) {
        const bool is_kept = j < p.cols + p.rows && is_wanted[j] && near.owner(at)[j] != FIXED;
        const double slack = is_kept ? g.hub_slack[j] : INF;
        end = g.append(end, slack < progress.reach, j, slack);
        if (j < p.cols + p.rows) is_wanted[j] = false;
      }
      if (threadIdx.x == 0) near.span(at)[hub].y = end;
    }
    __syncthreads();  // the hub's edges are known
  }

  // Prepares the searches of the loaded entry's children, as `_find_closing` does.
  PORTABLE void open_children() const {
    const int n_places = progress.n_places;
    const double bound = -candidates().key(DEAREST);
    const int lowest = progress.entry + 1 < p.k && progress.excess < bound ? near.place(at)[progress.entry] : n_places;
    for (int place = lowest + threadIdx.x; place < n_places; place += blockDim.x) near.length(at)[place] = INF;
    __syncthreads();  // the minima can begin
    const auto follow = [&](int x, int lane, int n_lanes) {
      const int2 edges = near.span(at)[x];
      for (int edge = edges.x + lane; edge < edges.y; edge += n_lanes) {
        const int j = w.column(at)[edge], y = near.owner(at)[j];
        const double cost = near.potential(at)[x] + w.slack(at)[edge] - near.price(at)[j];
        if (lowest <= y && y < x) atomicMin((uint64 *)&near.length(at)[y], ordered(cost > 0 ? cost : 0));
      }
    };
    for (int x = lowest + 1 + threadIdx.x / 4; x < n_places; x += blockDim.x / 4) follow(x, threadIdx.x % 4, 4);
    if (lowest < n_places) follow(hub, blockDim.x - 1 - threadIdx.x, blockDim.x);
    if (threadIdx.x == 0) progress.lowest = progress.next = lowest, progress.bound = bound;
  }

  // The first warp offers the children, and makes the cheapest candidate the next entry, or ends the round.
  PORTABLE void choose_entry() const {
    const Candidates c = candidates();
    const double room = progress.bound - progress.excess, *length = near.length(at);
    for (int first = progress.lowest; first < progress.n_places; first += 32) {
      const int own = first + threadIdx.x;
      unsigned left = __ballot_sync(WHOLE_WARP, own < progress.n_places && length[own] < room);
      for (; left && threadIdx.x == 0; left &= left - 1) {
        const int place = first + __ffs(left) - 1, slot = c.winner(DEAREST);
        const double excess = progress.excess + length[place];
        if (excess < -c.key(DEAREST))
          c.parent[slot] = progress.entry, c.place[slot] = place, c.set_keys(slot, excess, -excess);
      }
    }
    __syncwarp();  // the progress has been read
    if (threadIdx.x) return;
    if (progress.entry + 1 == p.k || c.key(CHEAPEST) == INF) {
      progress.stage = progress.entry + 1 == p.k || progress.reach == INF ? DONE : NEEDS_GRAPH;
      return;
    }
    const int slot = c.winner(CHEAPEST), entry = ++progress.entry;
    progress.excess = c.key(CHEAPEST), near.parent(at)[entry] = c.parent[slot], near.place(at)[entry] = c.place[slot];
    c.set_keys(slot, INF, INF);
  }

  PORTABLE void load(int entry) const {
    for (int place = threadIdx.x; place < progress.n_places; place += blockDim.x) {
      const int edge = edges_of(entry)[place];
      near.potential(at)[place] = potentials_of(entry)[place];
      release(place);
      near.edge(at)[place] = edge;
    }
    __syncthreads();  // the hub has the old columns
    for (int place = threadIdx.x; place < progress.n_places; place += blockDim.x) take(place);
    __syncthreads();  // the entry is loaded
  }

  // The first warp searches again from the entry's parent, which is loaded, and loads and stores the entry.
  PORTABLE void list_child(int entry) const {
    const int start = near.place(at)[entry], n_places = progress.n_places;
    CycleSearch search = cycle(start, start, INF, 0);
    search.came_by = near.came_by(at), search.came_from = near.came_from(at);
    const double length = run_under_bars(search, near.parent(at)[entry]), level = fmin(search.distance[hub], length);
    __syncwarp();  // the parent's potentials and columns have been read
    for (int place = threadIdx.x; place < n_places; place += 32) {
      near.potential(at)[place] += (place == start ? 0 : fmin(search.distance[place], length)) - level;
      release(place);
    }
    search.forget();
    if (threadIdx.x == 0) {
      near.left_column(at)[entry] = w.column(at)[near.edge(at)[start]];
      int place = start;
      do {
        const int edge = search.came_by[place];
        place = search.came_from[place];
        if (place != hub) near.edge(at)[place] = edge;
      } while (place != start);
    }
    __syncwarp();  // the rows on the cycle have their new edges
    for (int place = threadIdx.x; place < n_places; place += 32) {
      take(place);
      edges_of(entry)[place] = near.edge(at)[place], potentials_of(entry)[place] = near.potential(at)[place];
    }
  }

  // Each kind of step has a barrier before it changes the stage.
  PORTABLE void step(const int *best) const {
    const int stage = progress.stage;
    if (stage == NEEDS_GRAPH) return start_round(best);
    if (!search_places(stage == RANKS)) return;
    if (stage == TRIES_ROWS) {
      choose_places();
      trim_hub();
    } else {
      if (threadIdx.x < 32) choose_entry();
      __syncthreads();  // the next entry is chosen
      if (progress.stage != RANKS) return;
      load(near.parent(at)[progress.entry]);
      if (threadIdx.x < 32) list_child(progress.entry);
      __syncthreads();  // it is loaded
    }
    open_children();
  }
};

__global__ void __launch_bounds__(512, 1)
    search(const Padded padded, const Lists lists, const Lines<int> best, const SearchWorkspace w,
           const NearWorkspace near, const Pauses pauses) {
  extern __shared__ double shared[];
  __shared__ Progress progress;
  const int64 at = blockIdx.x;
  Pause pause(pauses);
  if (*lists.status(at) != OK || pause.is_done()) return;
  const Problem p(padded, lists, at);
  Progress saved{};
  if (pause.resumes()) {
    pause.restore(shared, saved);
  } else {
    for (int place = threadIdx.x; place < blockDim.x / 32 * (p.height + 1); place += blockDim.x)
      near.distance(at)[place] = INF;
  }
  if (threadIdx.x == 0) progress = saved;
  __syncthreads();  // the progress and the distances are ready
  while (progress.stage != DONE) {
    if (pause.is_due()) return pause.save(shared, saved = progress);
    Search{p, w, near, progress, at, p.height}.step(best(at));
    __syncthreads();  // the step is complete
  }
  if (threadIdx.x == 0) *lists.n_found(at) = progress.entry + 1;
}
