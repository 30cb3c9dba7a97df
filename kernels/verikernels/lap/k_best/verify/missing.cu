// Shows that a list holds every assignment under its bound, by the method of missing.py.
//
// In `grow_trees` a warp owns one problem. In `search_branches` a warp takes one entry after another, and each of
// its lanes searches for exchanges through one row. Both can only turn a verdict into FAILED.
#include "../../../_runtime/headers/long_blocks.cuh"
#include "entries.cuh"

// For each warp of `search_branches`.
struct Scratch {
  Lines<int> holder, held;
  Lines<double> held_slack;
  // Each lane has its own part of these. The labels are infinite between searches, and nothing is queued.
  Lines<double> label;
  Lines<bool> is_queued;
  Lines<short> queue, labelled;
};

struct Tree {
  const Case &c;
  const int *row_at;
  int *branch_level, *first_branch, *next_branch;

  PORTABLE Tree(const Case &c, const Findings &f, int64 at)
      : c(c), row_at(f.row_at(at)), branch_level(f.branch_level(at)), first_branch(f.first_branch(at)),
        next_branch(f.next_branch(at)) {}

  PORTABLE int column(int entry, int level) const { return c.column(entry, row_at[level]); }

  // The entry that leaves this one at this level with this column, or -1.
  PORTABLE int branch(int entry, int level, int j) const {
    int other = first_branch[entry];
    while (other >= 0 && (branch_level[other] != level || column(other, level) != j)) other = next_branch[other];
    return other;
  }
};

// Another warp may reject the list at any time.
PORTABLE bool is_open(const Certificate &out, int64 at) { return *(volatile signed char *)out.verdict(at) <= CHECKED; }
PORTABLE void reject(const Certificate &out, int64 at) { *out.verdict(at) = FAILED, *out.gap(at) = INF; }

__global__ void __launch_bounds__(32) grow_trees(const Padded padded, const Lists lists, const Findings f,
                                                 const Certificate out, int first_entry, int last_entry) {
  const int64 at = blockIdx.x;
  if (!is_open(out, at)) return;
  const Case c(padded, lists, at);
  const Tree tree(c, f, at);
  for (int entry = first_entry; entry < last_entry && entry < c.n_found; entry++) {
    int guide = 0, level = -1;
    while (entry > 0) {
      unsigned differs = 0;
      for (level++; level < c.rows && !differs; level += differs ? __ffs(differs) - 1 : 32) {
        const int own = level + threadIdx.x;
        differs = __ballot_sync(WHOLE_WARP, own < c.rows && tree.column(entry, own) != tree.column(guide, own));
      }
      if (!differs) return reject(out, at);
      const int other = tree.branch(guide, level, tree.column(entry, level));
      if (other < 0) break;
      guide = other;
    }
    __syncwarp();  // the tree has been read
    if (threadIdx.x == 0) {
      tree.branch_level[entry] = level, tree.first_branch[entry] = -1;
      if (entry > 0) tree.next_branch[entry] = tree.first_branch[guide], tree.first_branch[guide] = entry;
    }
    __syncwarp();  // the entry is in the tree
  }
}

// Notes who holds what in an entry. Returns the slack that exchanges after its branch could shed.
__device__ double take_up(const Case &c, const Tree &tree, int entry, int *holder, int *held, double *held_slack) {
  double sheddable = 0;
  __syncwarp();  // the last entry is no longer read
  for (int j = threadIdx.x; j < c.cols; j += 32) holder[j] = c.rows;
  __syncwarp();  // the pool has every column
  for (int level = threadIdx.x; level < c.rows; level += 32) {
    const int j = held[level] = tree.column(entry, level);
    if (j >= 0) holder[j] = level;
    if (level > tree.branch_level[entry]) sheddable += held_slack[level] = c.slack(tree.row_at[level], j);
  }
  __syncwarp();  // the rows have theirs
  for (int j = threadIdx.x; j < c.cols; j += 32)
    if (holder[j] == c.rows) sheddable += c.free_slack(j);
  for (int apart = 16; apart; apart /= 2) sheddable += __shfl_xor_sync(WHOLE_WARP, sheddable, apart);
  return sheddable;
}

// Whether an exchange through `start` gains, or gives it an unlisted column and ends under the bound.
PORTABLE bool has_exchange(const Case &c, const Tree &tree, const Findings &f, const Scratch &s, const Certificate &out,
                           int64 at, int entry, int start, double sheddable) {
  const int pool = c.rows, own = threadIdx.x * (c.height + 1);
  const int *holder = s.holder(blockIdx.x), *held = s.held(blockIdx.x);
  const double *held_slack = s.held_slack(blockIdx.x), toll = *f.toll(at);
  const double room = fmax(*f.bound(at) - f.excess(at)[entry], 0.0);
  double *label = s.label(blockIdx.x) + own, so_far = 0;
  bool *is_queued = s.is_queued(blockIdx.x) + own, is_found = false;
  short *queue = s.queue(blockIdx.x) + own, *labelled = s.labelled(blockIdx.x) + own;
  int x = start, head = 0, tail = 0, n_waiting = 0, n_labelled = 0;
  for (int n_steps = 1;; n_steps++) {
    const int low = x == pool ? start : x * (c.cols + 1), high = x == pool ? pool : low + f.n_options(at)[x];
    for (int option = low; option < high; option++) {
      int y = option;
      double offer;
      if (x == pool) {
        offer = so_far + c.free_slack(held[y]) - held_slack[y];
      } else {
        const int j = f.option(at)[option];
        y = j < 0 ? pool : holder[j];
        if (y < start || j == held[x]) continue;
        offer = so_far + f.option_slack(at)[option] - (y == pool ? c.free_slack(j) : held_slack[y]) + toll;
        if (x == start && offer - room < sheddable && tree.branch(entry, start, j) < 0) offer -= room;
      }
      if (y == start) {
        is_found |= offer < 0;
      } else if (offer < sheddable && offer < label[y]) {
        if (label[y] == INF) labelled[n_labelled++] = y;
        label[y] = offer;
        if (!is_queued[y]) queue[tail] = y, is_queued[y] = true, n_waiting++, tail = tail == pool ? 0 : tail + 1;
      }
    }
    if (is_found || n_waiting == 0) break;
    if (n_steps % 64 == 0) leave_if_overdue();
    // The labels settle within this many steps unless some cycle gains. The lane whose row is the first on that
    // cycle finds it much sooner.
    is_found = n_steps >= (pool - start + 2) * (pool - start + 2) || (n_steps % 64 == 0 && !is_open(out, at));
    x = queue[head], head = head == pool ? 0 : head + 1, n_waiting--;
    so_far = label[x], is_queued[x] = false;
  }
  for (int done = 0; done < n_labelled; done++) label[labelled[done]] = INF, is_queued[labelled[done]] = false;
  return is_found;
}

// Task t is entry t / count of problem t % count, so that the long searches of the first entries begin first.
__global__ void __launch_bounds__(32) search_branches(const Padded padded, const Lists lists, const Findings f,
                                                      const Scratch s, const Certificate out, int64 count,
                                                      int64 first_task, int64 last_task) {
  WATCH_BLOCK();
  for (int64 place = threadIdx.x; place < s.label.length; place += 32)
    s.label(blockIdx.x)[place] = INF, s.is_queued(blockIdx.x)[place] = false;
  for (int64 task = first_task + blockIdx.x; task < last_task; task += gridDim.x) {
    leave_if_overdue();
    const int64 at = task % count, entry = task / count;
    const Case c(padded, lists, at);
    if (__any_sync(WHOLE_WARP, !is_open(out, at)) || entry >= c.n_found) continue;
    const Tree tree(c, f, at);
    const double sheddable =
        take_up(c, tree, entry, s.holder(blockIdx.x), s.held(blockIdx.x), s.held_slack(blockIdx.x));
    for (int start = c.rows - 1 - int(threadIdx.x); start > tree.branch_level[entry]; start -= 32)
      if (has_exchange(c, tree, f, s, out, at, entry, start, sheddable)) {
        reject(out, at);
        break;
      }
  }
}
