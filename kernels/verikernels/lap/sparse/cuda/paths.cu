// Many shortest augmenting paths at once, for the waiting nodes of one side, here called rows.
//
// A phase finds each row's distance to the nearest exit: a free column, or a row that may stay unmatched.
// That is Bellman and Ford's method, on a list of the rows that came nearer in the last round. The shortest
// paths form a forest, and the nearest waiting row of each tree takes its path. Moving the duals by the
// distances makes those paths tight. There are two copies of the distances. A round reads one and lowers the
// other, so its outcome does not depend on timing.
//
// With an epsilon, each pair counts as that much longer, and the duals stay within epsilon of feasible. The
// auction uses this for bidders that have far to go.
//
// With `settles`, the same rounds start from 0 everywhere and follow negative reduced costs. That repairs
// the duals that an auction leaves, without changing the matching.
//
// `relax` is cooperative. A few lanes own a node in it, in `plant` and in `link`, and a thread does elsewhere.
#include "side.cuh"

constexpr int LEAVES = -2;
constexpr int PIECE = FROM_PYTHON(lap.sparse.cuda.steps.PIECE);

// The pairs of a column, which offer its row's distance to other rows. The row is FREE for a free column.
struct alignas(16) Source {
  int64 begin;
  int n_pairs, row;

  // A column with many pairs goes into a list in pieces, so that it does not hold up a round.
  __device__ __forceinline__ int n_pieces() const { return (n_pairs + PIECE - 1) / PIECE; }
  __device__ __forceinline__ Source *put(Source *out) const {
    for (int done = 0; done < n_pairs; done += PIECE) *out++ = {begin + done, min(n_pairs - done, PIECE), row};
    return out;
  }
};

template <class W>
struct Forest {
  Side<W> rows, cols;
  W *reduced;        // (pair,): in the columns' order
  int64 *distances;  // (2, row): as keys
  int *reached;      // (row,): the round after which a matched row's distance last fell
  Source *source;    // (row,): of a matched row's column
  Source *lists;     // (2, capacity)
  int2 *next;        // (row,): the column that the row would take, or LEAVES; and that column's row
  int *exit;         // (row,): where a waiting row's path ends: a column, or a row after the columns
  uint64 *claims;    // (col + row,): an exit's nearest waiting row
  int64 capacity;
  W epsilon;         // 0, except within the auction

  __device__ __forceinline__ W length(W c, W u, W v) const { return max(c - (u + v) + epsilon, W(0)); }
  __device__ __forceinline__ int64 key_of(int i) const { return min(distances[i], distances[rows.count + i]); }
  __device__ __forceinline__ W to_leave(int i) const {
    return rows.leave[i] == endless<W>() ? endless<W>() : max(rows.leave[i] - rows.dual[i], W(0));
  }
};

// Keys are integers in the order of the distances, for atomicMin.
PORTABLE int64 as_key(int64 distance) { return distance; }
PORTABLE int64 flipped(int64 bits) { return bits < 0 ? bits ^ 0x7fffffffffffffffLL : bits; }
PORTABLE int64 as_key(double distance) { return flipped(__double_as_longlong(distance)); }

template <class W>
PORTABLE W from_key(int64 key) {
  if constexpr (IS_WHOLE<W>) return key;
  else return __longlong_as_double(flipped(key));
}

template <class W>
__global__ void plant(Forest<W> f, Progress *progress, int width, W radius, bool settles) {
  const Lanes lanes{width};
  const int64 node = lanes.node();
  const auto start_of = [&](int i) { return settles ? W(0) : f.to_leave(i) <= radius ? f.to_leave(i) : endless<W>(); };
  if (node < f.rows.count && !lanes.own()) {
    f.distances[node] = f.distances[f.rows.count + node] = as_key(start_of(node));
    f.reached[node] = 0, f.claims[f.cols.count + node] = ~0ULL;
  }
  if (node >= f.cols.count) return;
  const int64 begin = f.cols.start[node], end = f.cols.start[node + 1];
  const W v = f.cols.dual[node];
  for (int64 at = begin + lanes.own(); at < end; at += width) {
    const W c = f.cols.cost[at], u = f.rows.dual[f.cols.partner[at]];
    f.reduced[at] = settles && u + v - c > slack(c, u, v) ? c - (u + v) : f.length(c, u, v);
  }
  if (lanes.own()) return;
  const Source source{begin, int(end - begin), f.cols.mate[node]};
  f.claims[node] = ~0ULL;
  if (source.row != FREE) f.source[source.row] = source;
  if (source.row == FREE ? !settles : start_of(source.row) <= radius)
    source.put(f.lists + (atomicAdd(progress->lists, uint64(source.n_pieces()) << 32) >> 32));
}

__device__ __forceinline__ Source load(const Source *at) {
  const int4 words = __ldcg(reinterpret_cast<const int4 *>(at));
  return {int64(words.y) << 32 | unsigned(words.x), words.z, words.w};
}

// Distances beyond `radius` are left endless.
template <class W>
__global__ void __launch_bounds__(1024, 1) relax(Forest<W> f, int width, W radius, int n_rounds, Progress *progress, int64 allowed_ns) {
  const Lanes lanes{width};
  in_rounds(progress, n_rounds, allowed_ns, [&](int round, int length, uint64 *next_list) {
    const int64 *before = f.distances + round % 2 * f.rows.count;
    int64 *after = f.distances + (round + 1) % 2 * f.rows.count;
    for (int first = lanes.warps_first_item(); first < length; first += lanes.items_at_once()) {
      const int item = first + lanes.item_in_warp();
      const Source source = item < length ? load(f.lists + round % 2 * f.capacity + item) : Source{0, 0, FREE};
      const int64 own_key = source.row == FREE ? 0 : __ldcg(before + source.row);
      for (int done = 0; __any_sync(WHOLE_WARP, done < source.n_pairs); done += AT_ONCE * width) {
        int row[AT_ONCE];
        W reduced[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++) {
          const int at = done + k * width + lanes.own();
          row[k] = at < source.n_pairs ? f.cols.partner[source.begin + at] : FREE;
          reduced[k] = at < source.n_pairs ? f.reduced[source.begin + at] : 0;
        }
        int64 known[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++) {
          reduced[k] += from_key<W>(own_key);
          known[k] = row[k] != FREE && reduced[k] <= radius ? __ldcg(before + row[k]) : as_key(reduced[k]);
        }
        int earlier[AT_ONCE], count = 0;
        Source found[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++) {
          earlier[k] = round + 1;
          if (as_key(reduced[k]) >= known[k]) continue;
          atomicMin(after + row[k], as_key(reduced[k]));
          earlier[k] = atomicExch(f.reached + row[k], round + 1), found[k] = f.source[row[k]];
          if (f.rows.mate[row[k]] == FREE) earlier[k] = round + 1;
        }
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++) count += earlier[k] != round + 1 ? found[k].n_pieces() : 0;
        Source *out = f.lists + (round + 1) % 2 * f.capacity + reserve(next_list, count);
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++)
          if (earlier[k] != round + 1) out = found[k].put(out);
      }
      if (source.row != FREE && !lanes.own()) atomicMin(after + source.row, own_key);  // this copy has missed the last round
    }
  });
}

// Each row picks a column that gives its distance: a nearer one if any, and then the first that was reached.
// That makes no cycle, even where rounding absorbs a cost. Other ties are scattered, so that trees stay small.
template <class W>
__global__ void link(Forest<W> f, int width) {
  const Lanes lanes{width};
  const int64 i = lanes.node();
  const W distance = i < f.rows.count ? from_key<W>(f.key_of(i)) : endless<W>();
  uint64 best = ~0ULL;
  if (distance < endless<W>())
    for (int64 at = f.rows.start[i] + lanes.own(); at < f.rows.start[i + 1]; at += width) {
      const int j = f.rows.partner[at], holder = f.cols.mate[j];
      const W beyond = holder == FREE ? 0 : from_key<W>(f.key_of(holder));
      if (holder == i || beyond > distance) continue;
      if (f.length(f.rows.cost[at], f.rows.dual[i], f.cols.dual[j]) + beyond != distance) continue;
      const uint64 when = holder == FREE ? 0 : f.reached[holder] + 1, scattered = (unsigned(i) * 0x9e3779b1u ^ j) * 0x85ebca6bu >> 19;
      best = min(best, uint64(beyond == distance) << 63 | when << 37 | scattered << 24 | j);
    }
  best = lanes.least(best);
  if (distance == endless<W>() || lanes.own()) return;
  const int j = best & 0xffffff;
  f.next[i] = distance == f.to_leave(i) ? make_int2(LEAVES, FREE) : make_int2(j, f.cols.mate[j]);
}

template <class W>
__device__ __forceinline__ uint64 claim_of(const Forest<W> &f, int i) {
  return uint64(as_key(double(from_key<W>(f.key_of(i))))) >> 24 << 24 | i;
}

// Each waiting row that was reached claims the exit of its tree.
template <class W>
__global__ void claim(Forest<W> f, Progress *progress) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= f.rows.count) return;
  int exit = FREE;
  if (f.rows.waits(i) && from_key<W>(f.key_of(i)) < endless<W>()) {
    int last = i;
    int2 step = f.next[i];
    while (step.y != FREE) last = step.y, step = f.next[last];
    exit = step.x == LEAVES ? f.cols.count + last : step.x;
    atomicMin(f.claims + exit, claim_of(f, i)), atomicMax(&progress->farthest, f.key_of(i));
  }
  f.exit[i] = exit;
}

template <class W>
__global__ void move_duals(Forest<W> f, Progress *progress, W largest) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= f.rows.count) return;
  const W distance = min(from_key<W>(f.key_of(i)), from_key<W>(progress->farthest));
  const W u = f.rows.dual[i] = min(f.rows.dual[i] + distance, f.rows.leave[i]);
  const W v = f.rows.mate[i] == FREE ? 0 : f.cols.dual[f.rows.mate[i]] -= distance;
  if (max(u, -u) > largest || max(v, -v) > largest) progress->is_overflow = 1;
}

// The winners' paths share no node.
template <class W>
__global__ void take_paths(Forest<W> f, Progress *progress) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= f.rows.count || f.exit[i] == FREE || f.claims[f.exit[i]] != claim_of(f, i)) return;
  atomicAdd(&progress->tally, 1);
  for (int2 step; i != FREE; i = step.y) {
    step = f.next[i];
    if (step.x == LEAVES) f.rows.mate[i] = FREE, f.rows.dual[i] = f.rows.leave[i];
    else f.rows.mate[i] = step.x, f.cols.mate[step.x] = i;
  }
}

template <class W>
__global__ void count_waiting(Forest<W> f, Progress *progress) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const int rows = __syncthreads_count(f.rows.waits(i)), cols = __syncthreads_count(f.cols.waits(i));
  if (threadIdx.x == 0 && (rows || cols)) atomicAdd(progress->waiting, rows), atomicAdd(progress->waiting + 1, cols);
}
