// Optimal matching among each row's few candidates, by many shortest augmenting paths at once.
//
// A phase finds every row's distance to the nearest free column, by Bellman-Ford rounds in which a row
// pulls from its candidates. That makes a forest, with a tree for each free column. The nearest free
// row of each tree is matched along its path, and lowering the duals by the distances makes all those
// paths tight. Free columns keep their duals, as a rectangular problem needs. Each round reads only the
// round before, so the outcome does not depend on timing.
//
// A thread owns a row. A problem's team is one block, with its labels in shared memory (32 bytes a
// column), or several blocks of a cooperative launch, with them in the workspace.
#include "oriented.cuh"
#include "team.cuh"

template <class W>
struct Columns {
  W *label[2];    // distance to a free column, in this round and the next
  uint64 *claim;  // of a free column: its nearest free row
  int *hop;       // the column that this one's row would move to; -1 if free
  int *mark;      // the last phase that took a path through here
};

template <class Cost, int K, bool ONE_BLOCK>
__global__ void __launch_bounds__(ONE_BLOCK ? 1024 : 128)
    forest(Batch<Cost> batch, char *workspace, Progress *all_progress, int pass, int first_problem, int blocks) {
  using W = Work<Cost>;
  extern __shared__ double staged[];
  const int at = first_problem + blockIdx.x / blocks, i = blockIdx.x % blocks * blockDim.x + threadIdx.x;
  Progress &progress = all_progress[at];
  if (progress.passes != pass || !progress.free_rows[pass] || (pass && !progress.suited(pass))) return;
  const Oriented<Cost> p(batch, at);
  const Workspace<W> work(workspace, batch, at);
  W *labels = ONE_BLOCK ? reinterpret_cast<W *>(staged) : reinterpret_cast<W *>(work.arena);
  int *hops = reinterpret_cast<int *>(labels + 3 * int64(p.m));
  const Columns<W> columns{{labels, labels + p.m}, reinterpret_cast<uint64 *>(labels + 2 * p.m), hops, hops + p.m};
  Signals &signals = progress.signals[pass];
  Team<ONE_BLOCK> team{signals.arrivals, blocks, {}, false};

  for (int j = i; j < p.m; j += blocks * blockDim.x)
    labels[j] = labels[p.m + j] = 0, columns.claim[j] = ~0ULL, columns.hop[j] = -1, columns.mark[j] = 0;
  const bool active = i < p.n;
  const W *costs = work.candidate_cost + (active ? int64(i) * K : 0);
  const int *candidates = work.candidate + (active ? int64(i) * K : 0);
  int col = active ? work.col[i] : -1, to[K], rounds = 0, paths = 0;
  W matched_cost = col >= 0 ? p.cost(i, col) : 0;
#pragma unroll
  for (int k = 0; k < K; k++) to[k] = candidates[k];
  // Random costs take about 25 sqrt(n) rounds.
  const int most_rounds = 200 + 80 * int(sqrt(double(p.n)));

  // The barrier ends the phase before: duals and marks are final.
  for (int phase = 1; team.any(active && col < 0); phase++) {
    W reduced[K], u = endless<W>();
#pragma unroll
    for (int k = 0; k < K; k++) reduced[k] = costs[k] - team.read(work.v + to[k]), u = least(u, reduced[k]);
    if (col >= 0) u = matched_cost - team.read(work.v + col), labels[col] = endless<W>();
#pragma unroll
    for (int k = 0; k < K; k++) reduced[k] = u < endless<W>() ? most(W(0), reduced[k] - u) : u;

    W distance = endless<W>();
    int via = 0;
    bool changed = true;
    // The barrier completes the labels that this round reads, and frees those that it writes.
    for (int side = 0; (changed = team.any(changed)) && rounds < most_rounds; side ^= 1, rounds++) {
      const W *from = labels + (side ? p.m : 0), before = distance;
      W label[K];
#pragma unroll
      for (int k = 0; k < K; k++) label[k] = team.read(from + to[k]);
#pragma unroll
      for (int k = 0; k < K; k++)
        if (!(IS_WHOLE<W> && label[k] == endless<W>()) && label[k] + reduced[k] < distance)
          distance = label[k] + reduced[k], via = k;
      if (col >= 0) labels[(side ? 0 : p.m) + col] = distance;
      changed = col >= 0 && distance < before;
    }
    if (changed) break;

    const int next = candidates[via];
    const bool seeks = active && col < 0 && distance < endless<W>();
    if (col >= 0) columns.hop[col] = next;
    if (i == 0) signals.reach[~phase & 1] = 0;
    if (!team.any(seeks)) break;  // hop is complete

    const uint64 bid = ordered(distance) >> 24 << 24 | i;
    int sink = next;
    if (seeks) {
      for (int j = next; j >= 0; j = team.read(columns.hop + j)) sink = j;
      atomicMin(columns.claim + sink, bid);
    }
    team.any(false);  // every claim is in
    const bool wins = seeks && team.read(columns.claim + sink) == bid;
    if (wins) {
      for (int j = next; j >= 0; j = team.read(columns.hop + j)) columns.mark[j] = phase;
      atomicMax(signals.reach + (phase & 1), ordered(distance));
    }
    team.any(false);  // the paths are marked, and the longest is known
    if (col >= 0) work.v[col] = team.read(work.v + col) - least(distance, from_ordered<W>(__ldcg(signals.reach + (phase & 1))));
    if (wins || (col >= 0 && team.read(columns.mark + col) == phase)) col = next, matched_cost = costs[via];
    paths += wins;
  }

  if (active) work.col[i] = col;
  if (paths) atomicAdd(&progress.n_paths, paths);
  if (i == 0) progress.n_steps += rounds, progress.passes = pass + 1;
}
