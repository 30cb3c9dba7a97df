// The best assignment and its duals, by the shortest paths that cpu/best.py explains, with the same results.
//
// A block solves one problem. In a search, a thread owns every blockDim-th index of the other side.
#include "../../../_runtime/headers/block.cuh"
#include "../../../_runtime/headers/pauses.cuh"
#include "../problem.cuh"

struct BestWorkspace {
  Lines<int> col_of, row_of, came_from;
  Lines<double> distance, settled_at;
};

// The rows or the columns, with the step between two of them in the costs.
struct Side {
  int size, stride;
  double *dual;
  const double *miss;
  int *partner;
};

struct Nearest {
  double distance;
  int index, partner;
};

// The nearer of two, and of equals a free one and then the lower index.
PORTABLE Nearest nearer(Nearest a, Nearest b) {
  if (a.distance != b.distance) return a.distance < b.distance ? a : b;
  if ((a.partner < 0) != (b.partner < 0)) return a.partner < 0 ? a : b;
  return a.index < b.index ? a : b;
}

// Matches the root, or leaves one of its side unmatched. If neither can be done, it marks the cause.
__device__ bool search(const double *costs, const Side own, const Side other, int root, double *distance,
                       double *settled_at, int *came_from) {
  for (int y = threadIdx.x; y < other.size; y += blockDim.x) distance[y] = INF;
  int x = root, dropped = root, end = -1;
  double base = 0, length = own.miss[root];
  while (true) {
    Nearest near{INF, other.size, 0};
    for (int y = threadIdx.x; y < other.size; y += blockDim.x) {
      const double offer = costs[x * own.stride + y * other.stride] - other.dual[y] + base;
      double known = distance[y];
      if (offer < known) distance[y] = known = offer, came_from[y] = x;
      if (known != -INF) near = nearer(near, {known, y, other.partner[y]});
    }
    near = across_block(near, [](Nearest a, Nearest b) { return nearer(a, b); });
    if (length <= near.distance) break;
    if (near.partner < 0) {
      dropped = -1, end = near.index, length = near.distance;
      break;
    }
    if (near.index % blockDim.x == threadIdx.x) distance[near.index] = -INF, settled_at[near.index] = near.distance;
    x = near.partner, base = near.distance - own.dual[x];
    if (base + own.miss[x] < length) dropped = x, length = base + own.miss[x];
  }

  if (length == INF) {
    for (x = threadIdx.x; x < own.size; x += blockDim.x)
      own.dual[x] = x == root || (own.partner[x] >= 0 && distance[own.partner[x]] == -INF);
    for (int y = threadIdx.x; y < other.size; y += blockDim.x) other.dual[y] = distance[y] == -INF ? -1 : 0;
    return false;
  }
  for (int y = threadIdx.x; y < other.size; y += blockDim.x)
    if (distance[y] == -INF) {
      const double rise = fmax(length - settled_at[y], 0.0);
      other.dual[y] -= rise, own.dual[other.partner[y]] += rise;
    }
  __syncthreads();  // the old partners have been read
  if (threadIdx.x == 0) {
    own.dual[root] = length;
    if (dropped >= 0) end = own.partner[dropped], own.partner[dropped] = -1, own.dual[dropped] = own.miss[dropped];
    while (end >= 0) {
      const int taker = came_from[end], given_up = own.partner[taker];
      other.partner[end] = taker, own.partner[taker] = end, end = given_up;
    }
  }
  __syncthreads();  // the path has been flipped
  return true;
}

__global__ void __launch_bounds__(512) find_best(const Padded padded, const Lists lists, const BestWorkspace w,
                                                 const Pauses pauses) {
  const int64 at = blockIdx.x;
  const Problem p(padded, lists, at);
  const Side rows{p.rows, p.width, p.u, p.row_miss, w.col_of(at)}, cols{p.cols, 1, p.v, p.col_miss, w.row_of(at)};
  Pause pause(pauses);
  if (*lists.status(at) != OK || pause.is_done()) return;
  int turn = 0;
  if (pause.resumes()) {
    pause.restore(nullptr, turn);
  } else {
    for (int i = threadIdx.x; i < p.rows; i += blockDim.x) rows.partner[i] = -1;
    for (int j = threadIdx.x; j < p.cols; j += blockDim.x) cols.partner[j] = -1, p.v[j] = fmin(p.col_miss[j], 0.0);
  }
  __syncthreads();  // the start is written, and the status has been read
  while (turn < p.rows + p.cols) {
    const bool is_rows = turn < p.rows;
    const int x = is_rows ? turn : turn - p.rows;
    turn++;
    if (!is_rows && !(cols.partner[x] < 0 && p.v[x] < p.col_miss[x])) continue;
    if (!search(p.costs, is_rows ? rows : cols, is_rows ? cols : rows, x, w.distance(at), w.settled_at(at),
                w.came_from(at))) {
      *lists.status(at) = INFEASIBLE;
      return;
    }
    if (pause.is_due()) return pause.save(nullptr, turn);
  }
  for (int i = threadIdx.x; i < p.rows; i += blockDim.x)
    if (rows.partner[i] >= 0) p.u[i] = p.cost(i, rows.partner[i]) - p.v[rows.partner[i]];
}
