// Murty's partition on the graph of small slacks, as cpu/search.py explains it, with the same results.
//
// A block ranks one problem. Each child of an entry is searched by one thread, and thread 0 then offers the
// results in the order of their places, so nothing depends on the block's size. All state is in the workspace
// or in `Progress`, which lets the block pause between any two steps.
#include "../../../_runtime/headers/long_blocks.cuh"
#include "../../../_runtime/headers/pauses.cuh"
#include "graph.cuh"

constexpr int MOST_THREADS = 256;
constexpr int FIRST_EDGES = FROM_PYTHON(lap.k_best.limits.FIRST_EDGES);
enum Tree { CHEAPEST, DEAREST };

// A barrier. If a search has given up under a watchdog, all threads leave.
PORTABLE void wait_for_searches() {
  if (__syncthreads_count(true) < blockDim.x) leave_if_overdue();
}

// The k cheapest assignments that are known, with two tournament trees over their slots.
struct Candidates {
  int k;
  int *parent, *place, *winners;
  double *keys;

  PORTABLE double key(Tree tree) const { return keys[2 * k * tree + 1]; }
  PORTABLE int winner(Tree tree) const { return winners[2 * k * tree + 1]; }

  PORTABLE void set_keys(int slot, double in_cheapest, double in_dearest) const {
    double own[2] = {in_cheapest, in_dearest};
    int slots[2] = {slot, slot};
    for (int node = k + slot; node; node >>= 1)
#pragma unroll
      for (int tree = 0; tree < 2; tree++) {
        const int at = 2 * k * tree + node;
        const double other = node > 1 ? keys[at ^ 1] : INF;
        const int other_slot = node > 1 ? winners[at ^ 1] : 0;
        keys[at] = own[tree], winners[at] = slots[tree];
        if (other < own[tree]) own[tree] = other, slots[tree] = other_slot;
      }
  }

  PORTABLE void empty(double reach) const {
    for (int node = 1 + threadIdx.x; node < 2 * k; node += blockDim.x) {
      int leaf = node;
      while (leaf < k) leaf *= 2;
      keys[node] = INF, keys[2 * k + node] = -reach, winners[node] = winners[2 * k + node] = leaf - k;
    }
  }
};

struct Search {
  const Problem p;
  const SearchWorkspace &w;
  const int64 at;
  const int hub;  // its place
  const Graph g;
  const Candidates c;
  int *const row_at, *const owner, *const seen;
  double *const price, *const distance;  // the distances are this thread's
  Progress &progress;

  PORTABLE Search(const Problem &p, const SearchWorkspace &w, int64 at, Progress &progress)
      : p(p), w(w), at(at), hub(p.height), g{p.cols + 1, w.last(at), w.column(at), w.slack(at), w.hub_slack(at)},
        c{p.k, w.slot_parent(at), w.slot_place(at), w.winners(at), w.keys(at)}, row_at(w.row_at(at)),
        owner(w.owner(at)), seen(w.seen(at) + threadIdx.x * (hub + 1)), price(w.price(at)),
        distance(w.distance(at) + threadIdx.x * (hub + 1)), progress(progress) {}

  PORTABLE int *edges_of(int entry) const { return w.edge(at) + int64(entry) * p.height; }
  PORTABLE double *potentials_of(int entry) const { return w.potential(at) + int64(entry) * p.height; }

  // Only the child at an entry's own place has bars, so at most one thread sets or reads them at a time.
  PORTABLE void set_bars(int entry, int place, bool value) const {
    while (entry > 0 && w.place(at)[entry] == place) {
      entry = w.parent(at)[entry];
      w.is_barred(at)[g.column[edges_of(entry)[place]]] = value;
    }
  }

  // One thread's search. It leaves its distances for `forget`.
  template <bool KEEPS_PATH>
  PORTABLE double shortest_cycle(int entry, int start, int lowest, double limit, double closing, int &n_seen) const {
    const double *potential = potentials_of(entry);
    const bool has_bars = entry > 0 && w.place(at)[entry] == start;
    if (has_bars) set_bars(entry, start, true);
    int x = start, n_settled = 0;
    double base = 0;
    n_seen = 0;
    while (true) {
      const double offset = base + (x != hub ? potential[x] : 0.0);
      const int node = row_at[x], last = g.last[node];
      for (int edge = g.first(node); edge < last; edge++) {
        const int j = g.column[edge], y = owner[j];
        const double offer = fmax(offset + g.slack[edge] - price[j], base);
        if (offer >= limit || y < lowest || y == x) continue;
        const double known = distance[y];
        if (offer >= known || (has_bars && x == start && w.is_barred(at)[j])) continue;
        if (KEEPS_PATH) w.came_by(at)[y] = edge, w.came_from(at)[y] = x;
        if (y == start) {
          limit = offer;
        } else if (offer + closing < limit) {
          if (known == INF) seen[n_seen++] = y;
          distance[y] = offer;
        }
      }
      int nearest = -1;
      double least = limit - closing;
      for (int open = n_settled; open < n_seen; open++) {
        const double known = distance[seen[open]];
        if (known < least) {
          nearest = open, least = known;
          if (least == base) break;
        }
      }
      if (nearest < 0) break;
      if (n_settled % 64 == 63) leave_if_overdue();
      x = seen[nearest], base = least;
      seen[nearest] = seen[n_settled], seen[n_settled++] = x;
    }
    if (has_bars) set_bars(entry, start, false);
    return limit;
  }

  PORTABLE void forget(int n_seen) const {
    for (int open = 0; open < n_seen; open++) distance[seen[open]] = INF;
  }

  PORTABLE void load(int old_entry, int new_entry) const {
    for (int place = threadIdx.x; place < progress.n_places; place += blockDim.x) {
      const int j = g.column[edges_of(old_entry)[place]];
      owner[j] = hub, price[j] = g.hub_slack[j];
    }
    __syncthreads();  // the hub has the old columns
    for (int place = threadIdx.x; place < progress.n_places; place += blockDim.x) {
      const int edge = edges_of(new_entry)[place], j = g.column[edge];
      owner[j] = place, price[j] = g.slack[edge] + potentials_of(new_entry)[place];
    }
    __syncthreads();  // the entry is loaded
  }

  // Builds a larger graph, and loads the best assignment with each row's index as its place.
  PORTABLE void start_round(const int *best) const {
    choose_reach(p, max(FIRST_EDGES, 2 * progress.n_positive), progress);
    build(p, best, g, progress.reach);
    for (int j = threadIdx.x; j < p.cols + p.rows; j += blockDim.x)
      owner[j] = hub, price[j] = g.hub_slack[j], w.is_barred(at)[j] = false;
    __syncthreads();  // the hub has every column
    for (int i = threadIdx.x; i < p.rows; i += blockDim.x) {
      const int j = g.column[g.first(i)];
      row_at[i] = i, potentials_of(0)[i] = 0, owner[j] = i, price[j] = 0;
    }
    if (threadIdx.x == 0) {
      row_at[hub] = p.rows, w.place(at)[0] = 0;
      progress.stage = TRIES_ROWS, progress.n_tried = progress.n_places = progress.entry = 0, progress.excess = 0;
    }
  }

  // Finds the cheapest change of one row for each thread.
  PORTABLE void try_rows() const {
    const int first = progress.n_tried, i = first + threadIdx.x;
    if (i < p.rows) {
      int n_seen;
      w.cheapest_change(at)[i] = shortest_cycle<false>(0, i, 0, progress.reach, 0, n_seen);
      forget(n_seen);
    }
    wait_for_searches();  // the changes are known, and the progress has been read
    if (first + blockDim.x >= p.rows) {
      choose_places();
      trim_hub();
      if (threadIdx.x == 0) c.set_keys(0, INF, INF), progress.stage = RANKS;
    } else if (threadIdx.x == 0) {
      progress.n_tried += blockDim.x;
    }
  }

  PORTABLE void choose_places() const {
    const double *change = w.cheapest_change(at), reach = progress.reach;
    for (int i = threadIdx.x; i < p.rows; i += blockDim.x) {
      const double own = change[i];
      int place = FIXED;
      if (own < reach) {
        place = 0;
        for (int other = 0; other < p.rows; other++)
          place += (change[other] < reach) & ((change[other] > own) | ((change[other] == own) & (other < i)));
        row_at[place] = i, edges_of(0)[place] = g.first(i);
        atomicAdd(&progress.n_places, 1);
      }
      w.place_of(at)[i] = owner[g.column[g.first(i)]] = place;
    }
    c.empty(reach);
    __syncthreads();  // the places are known
  }

  // Keeps the hub's edges to the columns that a row with a place can have. The bars serve as marks meanwhile.
  PORTABLE void trim_hub() const {
    bool *is_wanted = w.is_barred(at);
    for (int place = threadIdx.x; place < progress.n_places; place += blockDim.x)
      for (int edge = g.first(row_at[place]); edge < g.last[row_at[place]]; edge++) is_wanted[g.column[edge]] = true;
    __syncthreads();  // the columns are marked
    if (threadIdx.x < 32) {
      int end = g.first(p.rows);
      for (int j = threadIdx.x; j - int(threadIdx.x) < p.cols + p.rows; j += 32) {
        const double slack = j < p.cols + p.rows && is_wanted[j] && owner[j] != FIXED ? g.hub_slack[j] : INF;
        end = g.append(end, slack < progress.reach, j, slack);
        if (j < p.cols + p.rows) is_wanted[j] = false;
      }
      if (threadIdx.x == 0) g.last[p.rows] = end;
    }
  }

  PORTABLE void find_closing(int entry, int lowest) const {
    double *closing = w.closing(at);
    for (int place = lowest + threadIdx.x; place < progress.n_places; place += blockDim.x) closing[place] = INF;
    __syncthreads();  // the minima can begin
    const auto offer = [&](int x, double potential, int edge) {
      const int j = g.column[edge], y = owner[j];
      // Doubles without a sign are ordered as their bits are.
      if (lowest <= y && y < x)
        atomicMin((uint64 *)&closing[y], uint64(__double_as_longlong(fabs(fmax(potential + g.slack[edge] - price[j], 0.0)))));
    };
    for (int x = lowest + 1 + threadIdx.x; x < progress.n_places; x += blockDim.x)
      for (int edge = g.first(row_at[x]), last = g.last[row_at[x]]; edge < last; edge++)
        offer(x, potentials_of(entry)[x], edge);
    for (int edge = g.first(p.rows) + threadIdx.x; edge < g.last[p.rows]; edge += blockDim.x) offer(hub, 0, edge);
    __syncthreads();  // the minima are complete
  }

  PORTABLE void offer_children(int entry, double excess) const {
    __shared__ double offers[MOST_THREADS];
    __shared__ unsigned has_offer[MOST_THREADS / 32];
    const int lowest = w.place(at)[entry], n_places = progress.n_places;
    const double bound = -c.key(DEAREST), room = bound - excess;
    find_closing(entry, lowest);
    for (int first = lowest; first < n_places; first += blockDim.x) {
      const int place = first + threadIdx.x;
      double length = room;
      if (place < n_places && w.cheapest_change(at)[row_at[place]] < bound && w.closing(at)[place] < room) {
        int n_seen;
        length = shortest_cycle<false>(entry, place, place, room, w.closing(at)[place], n_seen);
        forget(n_seen);
      }
      offers[threadIdx.x] = excess + length;
      const unsigned found = __ballot_sync(WHOLE_WARP, length < room);
      if (threadIdx.x % 32 == 0) has_offer[threadIdx.x / 32] = found;
      wait_for_searches();  // the offers are written
      for (int warp = 0; threadIdx.x == 0 && warp < blockDim.x / 32; warp++)
        for (unsigned left = has_offer[warp]; left; left &= left - 1) {
          const int thread = 32 * warp + __ffs(left) - 1, slot = c.winner(DEAREST);
          if (offers[thread] < -c.key(DEAREST)) {
            c.parent[slot] = entry, c.place[slot] = first + thread;
            c.set_keys(slot, offers[thread], -offers[thread]);
          }
        }
      __syncthreads();  // the offers have been read
    }
  }

  // Searches again from the entry's parent, which is loaded, to fill in its edges and potentials.
  PORTABLE void list_child(int entry, int parent, int start) const {
    __shared__ double length;
    int n_seen = 0;
    if (threadIdx.x == 0) length = shortest_cycle<true>(parent, start, start, INF, 0, n_seen);
    wait_for_searches();  // thread 0's distances are known
    const double *reached = w.distance(at), level = fmin(reached[hub], length);
    for (int place = threadIdx.x; place < progress.n_places; place += blockDim.x) {
      const double rise = place == start ? 0 : fmin(reached[place], length);
      edges_of(entry)[place] = edges_of(parent)[place];
      potentials_of(entry)[place] = potentials_of(parent)[place] + (rise - level);
    }
    __syncthreads();  // the distances have been read, and the parent's edges are copied
    if (threadIdx.x == 0) {
      forget(n_seen);
      int place = start;
      do {
        const int edge = w.came_by(at)[place];
        place = w.came_from(at)[place];
        if (place != hub) edges_of(entry)[place] = edge;
      } while (place != start);
    }
    // The first barrier in `load` comes before the new edges are read.
  }

  // Lists one more entry, or ends the round.
  PORTABLE void rank_next() const {
    const int entry = progress.entry;
    if (entry + 1 < p.k && progress.excess < -c.key(DEAREST)) offer_children(entry, progress.excess);
    const double excess = c.key(CHEAPEST);
    const int slot = c.winner(CHEAPEST);
    __syncthreads();  // the trees and the progress have been read
    if (entry + 1 == p.k || excess == INF) {
      if (threadIdx.x == 0) progress.stage = entry + 1 == p.k || progress.reach == INF ? DONE : NEEDS_GRAPH;
      return;
    }
    const int parent = c.parent[slot], start = c.place[slot];
    if (threadIdx.x == 0) {
      c.set_keys(slot, INF, INF);
      w.parent(at)[entry + 1] = parent, w.place(at)[entry + 1] = start;
      progress.entry = entry + 1, progress.excess = excess;
    }
    load(entry, parent);
    list_child(entry + 1, parent, start);
    load(parent, entry + 1);
  }
};

__global__ void __launch_bounds__(MOST_THREADS)
    search(const Padded padded, const Lists lists, const Lines<int> best, const SearchWorkspace w, const Pauses pauses) {
  WATCH_BLOCK();
  __shared__ Progress progress;
  const int64 at = blockIdx.x;
  Pause pause(pauses);
  if (*lists.status(at) != OK || pause.is_done()) return;
  Progress saved{};
  if (pause.resumes()) {
    pause.restore(nullptr, saved);
  } else {
    for (int64 place = threadIdx.x; place < w.distance.length; place += blockDim.x) w.distance(at)[place] = INF;
  }
  if (threadIdx.x == 0) progress = saved;
  const Search s(Problem(padded, lists, at), w, at, progress);
  __syncthreads();  // the progress and the distances are ready
  while (progress.stage != DONE) {
    if (pause.is_due()) return pause.save(nullptr, saved = progress);
    const int stage = progress.stage;
    if (stage == NEEDS_GRAPH) s.start_round(best(at));
    else if (stage == TRIES_ROWS) s.try_rows();
    else s.rank_next();
    __syncthreads();  // the step is complete. Each one has a barrier of its own before it changes the stage.
  }
  if (threadIdx.x == 0) *lists.n_found(at) = progress.entry + 1;
}
