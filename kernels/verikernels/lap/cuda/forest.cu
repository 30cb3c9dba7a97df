// Optimal matching among each row's few candidates, by many shortest augmenting paths at once.
//
// The graph has a node for each column, which stands for its row too, and one for each free row. A phase
// finds every node's distance from the nearest root, by Bellman-Ford rounds. That makes a forest. In each
// tree the nearest seeker takes its path to the root. Moving the duals by the distances, up to the farthest
// seeker's, makes those paths tight. Each round reads only the round before, so the outcome does not depend
// on timing. Under a cost limit a row can be a root as well, by dropping out.
//
// LANES threads own a row, and share its K candidates; the outcome does not depend on LANES either. A
// problem's team is one block, with the graph in shared memory (40 bytes a column, 12 a row and 8 more),
// or several blocks of a cooperative launch, with it in the workspace.
#include "oriented.cuh"
#include "../../_runtime/headers/pauses.cuh"
#include "../../_runtime/headers/team.cuh"

// A phase leaves its trees tight, and the next in the same direction would find most seekers in one of
// them. So the first two are taken in turn, except where spare columns must keep their duals.
enum Roots {
  FREE_COLS,  // free rows seek them
  FREE_ROWS,  // free columns seek them
  ALL_COLS,   // at a distance of -v. Free columns with v < 0 seek one to be left over in their place, at 0
};

// Up to this many rows, taking turns saves less than pushing and the screens after it cost.
constexpr int ONE_WAY_COLD = 512, ONE_WAY_WARM = 256;

template <class Cost, int K, int LANES, bool ONE_BLOCK>
struct Forest {
  using W = Work<Cost>;
  static constexpr int OWN = K / LANES;

  Team<ONE_BLOCK> team;
  int n, m, thread, threads;
  W limit;  // the cost of dropping out, or endless
  W *v;
  W *labels;      // (2, m): distances, in this round and the next
  uint64 *reach;  // the distance of the farthest seeker
  uint64 *claim;  // of a root: its nearest seeker
  uint64 *link;   // of a node: in the low word, the next towards the root
  int *move;      // of a node: the column that its row takes
  int *taken;     // of a column: the last phase that began with a row on it

  int col, to[OWN];
  W reduced[OWN], distance;  // the candidates' costs beyond the row's own; the row's label
  int phase, rounds;

  __device__ __forceinline__ int row() const { return thread / LANES; }
  __device__ __forceinline__ bool active() const { return row() < n; }
  __device__ __forceinline__ bool leads() const { return active() && thread % LANES == 0; }
  __device__ __forceinline__ int node() const { return col >= 0 ? col : m + row(); }
  __device__ __forceinline__ bool is_free(int j) const { return team.read(taken + j) != phase; }
  __device__ __forceinline__ int linked(int at) const { return team.read(reinterpret_cast<const int *>(link + at)); }
  __device__ __forceinline__ W label(int j) const { return least(team.read(labels + j), team.read(labels + m + j)); }

  template <class T>
  static __device__ __forceinline__ T row_least(T x) {
#pragma unroll
    for (int apart = 1; apart < LANES; apart *= 2) x = least(x, __shfl_xor_sync(WHOLE_WARP, x, apart));
    return x;
  }

  // Starts a phase. Returns whether this thread has a free column with v < 0, which only ALL_COLS looks for.
  __device__ __forceinline__ bool plant(Roots roots, const int *candidates, const W *costs, W matched_cost) {
    // These are read again in each phase. Otherwise the compiler would keep every derived address in a
    // register.
#pragma unroll
    for (int k = 0; k < OWN; k++) to[k] = candidates[k];
    W u = endless<W>();
#pragma unroll
    for (int k = 0; k < OWN; k++) reduced[k] = costs[k] - team.read(v + to[k]), u = least(u, reduced[k]);
    u = least(row_least(u), limit);
    if (col != NONE) u = col >= 0 ? matched_cost - team.read(v + col) : limit;
#pragma unroll
    for (int k = 0; k < OWN; k++) reduced[k] = active() && u < endless<W>() ? most(W(0), reduced[k] - u) : endless<W>();

    bool owing = false;
    for (int j = thread; j < m; j += threads) {
      W start = roots == FREE_COLS && is_free(j) ? 0 : endless<W>();
      if (roots == ALL_COLS) start = 0 - team.read(v + j), owing |= start > 0 && is_free(j);
      labels[j] = labels[m + j] = start, claim[j] = link[j] = ~0ULL, move[j] = NONE;
    }
    if (leads() && col < 0) link[node()] = ~0ULL, move[node()] = NONE;
    if (thread == 0) *reach = 0;
    distance = roots == FREE_COLS && active() && limit < endless<W>() ? most(W(0), limit - u) : endless<W>();
    return owing;
  }

  // Distances to the roots: a row pulls from its candidates. Returns whether they settle by `last_round`.
  __device__ __forceinline__ bool pull(int last_round) {
    const int first_round = rounds;
    int via = K;
    bool changed = true;
    for (int side = 0; changed && rounds < last_round; side = m - side, rounds++) {
      W offers[OWN], best = distance;
#pragma unroll
      for (int k = 0; k < OWN; k++)
        offers[k] = reduced[k] < distance ? team.read(labels + side + to[k]) : endless<W>();
      int own_via = K;
#pragma unroll
      for (int k = 0; k < OWN; k++) {
        const bool open = !IS_WHOLE<W> || offers[k] < endless<W>();
        if (open && offers[k] + reduced[k] < best) best = offers[k] + reduced[k], own_via = k;
      }
      const W low = row_least(best);
      changed = low < distance;
      if (changed) distance = low, via = best == low ? own_via : K;
      if (leads() && col >= 0) labels[m - side + col] = distance;
      // This completes the labels that the next round reads, and frees those that it writes. The first has
      // the distances of dropping out, which are news to the others.
      changed = team.any((changed || (rounds == first_round && distance < endless<W>())) && col >= 0);
    }
    // The first of the candidates that gave the distance is the link.
    const int first = row_least(via < K ? thread % LANES : LANES);
#pragma unroll
    for (int k = 0; k < OWN; k++)
      if (k == via && first == thread % LANES) link[node()] = to[k];
    return !changed;
  }

  // Distances from the roots: a row that has come nearer pushes to its candidates. Returns the same.
  __device__ __forceinline__ bool push(Roots roots, int last_round) {
    const int first_round = rounds;
    uint64 settled = 0;
    bool changed = true;
    for (int side = 0; changed && rounds < last_round; side = m - side, rounds++) {
      const W offer = !active() ? endless<W>() : col >= 0 ? team.read(labels + side + col) : 0;
      changed = offer < distance;
      if (changed) {
        distance = offer, settled = rounds - first_round;
#pragma unroll
        for (int k = 0; k < OWN; k++)
          if (!ONE_BLOCK || offer + reduced[k] < labels[side + to[k]]) lower(labels + m - side + to[k], offer + reduced[k]);
      }
      changed = team.any(changed);  // as in pull
    }
    if (changed) return false;
    // The link is a row that offers the distance: a nearer one if any, and then the first to have settled.
    // That makes no cycle, even where rounding absorbs a cost. Other ties go at random.
#pragma unroll
    for (int k = 0; k < OWN; k++) {
      if (distance == endless<W>()) break;
      const W offer = distance + reduced[k];
      const uint64 rank = uint64(offer == distance) << 31 | settled << 15 | scramble(row(), to[k]) >> 17;
      if (offer == label(to[k]) && offer < (roots == ALL_COLS ? 0 - team.read(v + to[k]) : endless<W>()))
        atomicMin(link + to[k], rank << 32 | node());
    }
    return true;
  }

  // Distances are never negative, so their bit patterns sort in the same order as their values.
  static __device__ __forceinline__ void lower(W *label, W offer) {
    if constexpr (IS_WHOLE<W>) atomicMin(label, offer);
    else atomicMin(reinterpret_cast<int64 *>(label), __double_as_longlong(offer));
  }

  // Calls visit(node, distance, bid) on each of this thread's seekers that a root reaches.
  template <class Visit>
  __device__ __forceinline__ void each_seeker(Roots roots, Visit visit) const {
    const auto offer = [&](int at, W length, int index) {
      if (length < endless<W>()) visit(at, length, ordered(double(length)) >> 24 << 24 | index);
    };
    if (roots == FREE_COLS) {
      if (leads() && col == NONE) offer(node(), distance, row());
    } else {
      for (int j = thread; j < m; j += threads)
        if (is_free(j) && (roots == FREE_ROWS || team.read(v + j) < 0)) offer(j, label(j), j);
    }
  }

  // Fills `move` and `reach`. Returns how many paths this thread took, or NONE if nobody took any.
  __device__ __forceinline__ int take_paths(Roots roots) {
    team.any(false);  // the links are complete
    bool seeks = false;
    each_seeker(roots, [&](int at, W length, uint64 bid) {
      int root = at;
      for (int next; (next = linked(root)) != NONE;) root = next;
      // A seeker lies on no other's path, so its `move` can hold the root meanwhile.
      move[at] = root < m ? root : root - m, seeks = true;
      atomicMin(claim + (root < m ? root : root - m), bid), atomicMax(reach, ordered(length));
    });
    if (!team.any(seeks)) return NONE;  // every claim is in
    int paths = 0;
    each_seeker(roots, [&](int at, W, uint64 bid) {
      const bool wins = team.read(claim + move[at]) == bid;
      move[at] = NONE;
      if (!wins) return;
      paths++;
      for (int next; (next = linked(at)) != NONE; at = next) roots == FREE_COLS ? move[at] = next : move[next] = at;
      if (roots == FREE_COLS && (at >= m || !is_free(at))) move[at] = DROPPED;
    });
    team.any(false);  // the moves are complete
    return paths;
  }

  // Only ALL_COLS makes a column cheaper, which lowers the floor under each row's unlisted columns.
  __device__ __forceinline__ void move_duals(Roots roots, W *floor) {
    const W farthest = from_ordered<W>(team.read(reach));
    for (int j = thread; j < m; j += threads) {
      const W near = least(label(j), farthest);
      v[j] = team.read(v + j) + (roots == FREE_COLS ? -near : roots == FREE_ROWS ? near - farthest : near);
    }
    if (roots == ALL_COLS && leads()) floor[row()] -= farthest;
  }

  __device__ __forceinline__ void move_row(const W *costs, W &matched_cost) {
    const int next = active() ? team.read(move + node()) : NONE;
    W cost = endless<W>();
#pragma unroll
    for (int k = 0; k < OWN; k++)
      if (to[k] == next) cost = costs[k];
    cost = row_least(cost);
    if (next != NONE) col = next, matched_cost = cost;
  }
};

template <class Cost, int K, int LANES, bool ONE_BLOCK>
__global__ void __launch_bounds__(ONE_BLOCK ? 1024 : 256, ONE_BLOCK ? 1 : 2)
    forest(Batch<Cost> batch, Scratch scratch, int pass, int first_problem, int blocks, Pauses pauses) {
  Pause pause(pauses);
  if (pause.is_done()) return;
  using W = Work<Cost>;
  extern __shared__ double staged[];
  const int at = first_problem + blockIdx.x / blocks;
  Progress &progress = scratch.progress[at];
  const Oriented<Cost> p(batch, at);
  // A warm start may leave no row free, and yet a column with v < 0.
  const bool has_work = progress.free_rows[pass] || (pass == 0 && p.has_spares());
  if (progress.passes != pass || progress.auctions != scratch.auctions || progress.barred()) return;
  if (progress.spent || !has_work || (pass && !progress.suited(p.n))) return;
  const Workspace<W> work(scratch, batch, at);
  W *labels = reinterpret_cast<W *>(ONE_BLOCK ? reinterpret_cast<char *>(staged) : work.arena);
  uint64 *claim = reinterpret_cast<uint64 *>(labels + 2 * p.m) + 1, *link = claim + p.m;
  int *move = reinterpret_cast<int *>(link + p.m + p.n);
  Forest<Cost, K, LANES, ONE_BLOCK> f{{progress.arrivals[pass], blocks}, p.n, p.m,
                                      int(blockIdx.x % blocks * blockDim.x + threadIdx.x), int(blocks * blockDim.x),
                                      p.limited ? p.limit : endless<W>(),
                                      work.v, labels, claim - 1, claim, link, move, move + p.m + p.n};
  const int64 first = (f.active() ? int64(f.row()) * K : 0) + f.thread % LANES * f.OWN;
  const W *costs = work.candidate_cost + first;
  f.col = f.active() ? work.col[f.row()] : NONE, f.rounds = progress.rounds;
  W matched_cost = f.col >= 0 ? p.cost(f.row(), f.col) : 0;
  int paths = 0;
  f.phase = 1;
  if (!ONE_BLOCK && pause.resumes()) pause.restore(nullptr, f.team, f.col, f.phase, f.rounds, matched_cost, paths);
  else for (int j = f.thread; j < p.m; j += f.threads) f.taken[j] = 0;
  f.team.any(false);  // `taken` is clear, and everyone has read the progress

  // Random costs take about 10 sqrt(n) rounds, and 3 sqrt(n) in the longest phase. After an auction there is
  // nothing better to turn to, since dense.cu may take n steps for one path. A link has 16 bits for a phase's rounds.
  const int scale = sqrt(double(p.n)), most_rounds = scratch.auctions ? 4 * p.n : 200 + 80 * scale;
  const int phase_rounds = min(scratch.auctions ? p.n : 100 + 10 * scale, 0xffff);
  const bool takes_turns = !p.has_spares() && p.n > (progress.warm ? ONE_WAY_WARM : ONE_WAY_COLD);
  bool spent = false;
  for (;; f.phase++) {
    if (HAS_WATCHDOG && !ONE_BLOCK && f.team.any(pause.is_due())) {
      pause.save(nullptr, f.team, f.col, f.phase, f.rounds, matched_cost, paths);
      return;
    }
    if (f.leads() && f.col >= 0) f.taken[f.col] = f.phase;
    const bool rows_wait = f.team.any(f.active() && f.col == NONE);  // v and `taken` are final
    if (!rows_wait && !p.has_spares()) break;
    const Roots roots = !rows_wait ? ALL_COLS : takes_turns && f.phase % 2 == 0 ? FREE_ROWS : FREE_COLS;
    if (!f.team.any(f.plant(roots, work.candidate + first, costs, matched_cost) || rows_wait)) break;  // the roots are set
    const int last_round = min(f.rounds + phase_rounds, most_rounds);
    spent = !(roots == FREE_COLS ? f.pull(last_round) : f.push(roots, last_round));
    if (spent) break;
    const int found = f.take_paths(roots);
    if (found == NONE) break;
    paths += found;
    f.move_duals(roots, work.floor);
    f.move_row(costs, matched_cost);
  }

  if (f.leads()) work.col[f.row()] = f.col;
  if (paths) atomicAdd(&progress.n_paths, paths);
  if (f.thread == 0) progress.rounds = f.rounds, progress.spent = spent, progress.passes = pass + 1;
}
