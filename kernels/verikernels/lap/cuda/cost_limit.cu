// Cost limits far above the costs. cpu/cost_limit.py has the same method for the CPU, and explains it.
//
// Before the solver, a few lanes of `lowest_costs` own a row, and a warp of `working_limit` a problem. After it, a
// block of `extend` owns a problem, and a thread every blockDim-th column. Sums of floats are taken in 32
// interleaved parts, and ties go to a free column and then the lowest, so the block size changes nothing.
#include "../../_runtime/headers/pauses.cuh"
#include "../problem/reductions.cuh"
#include "oriented.cuh"

constexpr int UNMATCHED = -1;

// A row's two lowest distinct costs, among those that are under the limit and not 0.
struct Lowest {
  double first, second;

  __device__ __forceinline__ void add(double c) {
    if (c < second && c != first) second = most(first, c), first = least(first, c);
  }
};

__device__ __forceinline__ double headroom(int n) { return min(max(4 * n, 256), 4096); }

// Longer paths count as this long.
template <class W>
__device__ __forceinline__ W ceiling() {
  if constexpr (IS_WHOLE<W>) return LARGEST_INTEGER + 1;
  else return INF;
}

// Every warp sums all the terms, in the order of dense.cu.
template <class Sum, class Term>
__device__ __forceinline__ Sum total(int count, Term term) {
  Sum sum = 0;
  for (int k = threadIdx.x % 32; k < count; k += 32) sum += term(k);
  for (int apart = 16; apart; apart /= 2) sum += __shfl_xor_sync(WHOLE_WARP, sum, apart);
  return sum;
}

// `lowest` is (problem, batch.shorter). A block has four warps, and 2^lane_bits lanes own a row.
template <class Cost>
__global__ void __launch_bounds__(128) lowest_costs(Batch<Cost> batch, Lowest *lowest, int lane_bits) {
  const int lanes = 1 << lane_bits, rows = 128 >> lane_bits, spans = (int(batch.shorter) + rows - 1) >> 7 - lane_bits;
  const int at = blockIdx.x / spans, i = blockIdx.x % spans * rows + (threadIdx.x >> lane_bits);
  const Oriented<Cost> p(batch, at);
  Lowest own{INF, INF};
  for (int first = threadIdx.x & lanes - 1; first < p.m && i < p.n; first += 8 * lanes) {
    double c[8];
#pragma unroll
    for (int k = 0; k < 8; k++) c[k] = p.signed_cost(i, min(first + k * lanes, p.m - 1));
#pragma unroll
    for (int k = 0; k < 8; k++)
      if (c[k] < double(p.limit) && c[k] != 0) own.add(c[k]);
  }
  for (int apart = lanes / 2; apart; apart /= 2) {
    const double first = __shfl_xor_sync(WHOLE_WARP, own.first, apart), second = __shfl_xor_sync(WHOLE_WARP, own.second, apart);
    own.add(first), own.add(second);
  }
  if ((threadIdx.x & lanes - 1) == 0 && i < p.n) lowest[at * batch.shorter + i] = own;
}

// The outputs are by problem id.
template <class Cost>
__global__ void working_limit(Batch<Cost> batch, const Lowest *lowest, Work<Cost> *limits, bool *offsets, double *sizes) {
  using W = Work<Cost>;
  const Oriented<Cost> p(batch, blockIdx.x);
  const Lowest *rows = lowest + blockIdx.x * batch.shorter;
  double low = INF, smallest = INF;
  for (int i = threadIdx.x; i < p.n; i += 32) low = least(low, rows[i].first), smallest = least(smallest, fabs(rows[i].first));
  low = warp_least(low), smallest = warp_least(smallest);
  double top = low;
  for (int i = threadIdx.x; i < 2 * p.n; i += 32)
    if (const double c = i % 2 ? rows[i / 2].second : rows[i / 2].first; c <= low + fabs(low) / 2) top = most(top, c);
  top = -warp_least(-top);
  const bool offset = !IS_WHOLE<W> && top > low && top - low < 0x1p-20 * fabs(low);

  // The power of two just under the median of the rows' lowest costs. It is at least the least of them, so a
  // limit near that needs no search.
  const int count = total<int>(p.n, [&](int i) { return rows[i].first < INF; });
  int exponent = count ? ilogb(smallest) : 0;
  for (int step = 2048; step && count && double(p.limit) > 4 * ldexp(headroom(p.n), exponent); step /= 2) {
    const double bound = ldexp(1.0, exponent + step);
    if (2 * total<int>(p.n, [&](int i) { return fabs(rows[i].first) < bound; }) < count) exponent += step;
  }
  const double working = offset ? low + 0x1p-8 * fabs(low) : ldexp(headroom(p.n), exponent);
  const bool near = double(p.limit) <= (offset ? working : 4 * working) && p.limit < ceiling<W>();
  if (threadIdx.x) return;
  limits[p.id] = near ? p.limit : W(least(working, IS_WHOLE<W> ? 1e18 : 1e300));
  offsets[p.id] = offset, sizes[p.id] = smallest;
}

template <class Cost>
struct Extension {
  using W = Work<Cost>;
  const Oriented<Cost> &p;
  W *v, *distance;
  int *row_of;
  int *first_row;  // each column's cheapest free row
  int *via;        // the row before each column on its path
  int *scanned, *col_of;

  __device__ __forceinline__ void unmatch() {
    __syncthreads();  // nobody still reads the matching
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) v[j] = 0, row_of[j] = first_row[j] = UNMATCHED;
    for (int i = threadIdx.x; i < p.n; i += blockDim.x) col_of[i] = UNMATCHED;
    __syncthreads();  // all rows are free
  }

  // Reads the answer under the working limit, and counts its pairs. Returns whether that limit dwarfs their costs.
  __device__ __forceinline__ bool take_over(const int *assignment, const W *long_duals, W working, double smallest, int &count) {
    unmatch();
    for (int r = threadIdx.x; r < p.rows; r += blockDim.x) {
      if (assignment[r] < 0) continue;
      const int i = p.flipped ? assignment[r] : r, j = p.flipped ? r : assignment[r];
      col_of[i] = j, row_of[j] = i, v[j] = p.with_sign(long_duals[j]);
      distance[i] = p.signed_cost(i, j);
    }
    __syncthreads();  // the matching is whole, and `distance` holds the matched costs by row
    double scale = 0, duals = 0;
    count = 0;
    for (int i = threadIdx.x % 32; i < p.n; i += 32) {
      const W c = distance[i];
      if (col_of[i] != UNMATCHED) count++, scale += fabs(double(c)), duals += working - c;
    }
    const auto of_lanes = [](auto part) { return total<decltype(part)>(32, [&](int) { return part; }); };
    count = of_lanes(count), scale = of_lanes(scale) + smallest, duals = of_lanes(duals);
    return !IS_WHOLE<W> && duals > 8 * headroom(p.n) * scale;
  }

  __device__ __forceinline__ void start_paths() {
    for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
      if (first_row[j] == UNMATCHED || col_of[first_row[j]] != UNMATCHED) {
        // Ties go to the rows next after the diagonal, so that few columns share one.
        W low = endless<W>();
        for (int k = 0, i = j % p.n; k < p.n; k++, i = i + 1 < p.n ? i + 1 : 0)
          if (col_of[i] == UNMATCHED)
            if (const W c = p.signed_cost(i, j); c < low || low == endless<W>()) low = c, first_row[j] = i;
      }
      const W c = p.signed_cost(first_row[j], j);
      distance[j] = c < p.limit ? least(c - v[j], ceiling<W>()) : endless<W>();
      via[j] = first_row[j], scanned[j] = false;
    }
  }

  // Dijkstra's search from all free rows. Returns the free column that it reaches, or -1.
  __device__ __forceinline__ int cheapest_path(W &length, int64 &steps) {
    constexpr unsigned TAKEN = 1u << 30;
    start_paths();
    for (;; steps++) {
      W low = endless<W>();
      unsigned rank = ~0u;
      for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
        const unsigned own = j | (row_of[j] == UNMATCHED ? 0 : TAKEN);
        if (!scanned[j] && (distance[j] < low || (distance[j] == low && own < rank))) low = distance[j], rank = own;
      }
      length = block_least(low), rank = block_least(low == length ? rank : ~0u);
      if (length == endless<W>()) return -1;
      if (rank < TAKEN) return rank;
      const int near = rank - TAKEN, i = row_of[near];
      const W own = p.signed_cost(i, near), own_dual = v[near];
      for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
        const W c = p.signed_cost(i, j);
        if (j == near) scanned[j] = true;
        if (scanned[j] || c >= p.limit) continue;
        const W offer = least((c - own) + (own_dual - v[j]) + length, ceiling<W>());
        if (offer < distance[j]) distance[j] = offer, via[j] = i;
      }
    }
  }

  __device__ __forceinline__ void augment(int sink, W length) {
    for (int j = threadIdx.x; j < p.m; j += blockDim.x)
      if (scanned[j]) v[j] -= most(length - distance[j], W(0));
    for (int j = sink; threadIdx.x == 0 && j != UNMATCHED;) {
      const int i = via[j], next = col_of[i];
      row_of[j] = i, col_of[i] = j, j = next;
    }
    __syncthreads();  // the matching and the duals are whole again
  }
};

// `workspace` has 32 batch.longer + 8 batch.shorter bytes a problem.
template <class Cost>
__global__ void __launch_bounds__(512)
    extend(Batch<Cost> batch, const Work<Cost> *limits, const double *sizes, Answers<Work<Cost>> out, char *workspace,
           Pauses pauses) {
  Pause pause(pauses);
  if (pause.is_done()) return;
  using W = Work<Cost>;
  const Oriented<Cost> p(batch, blockIdx.x);
  if (out.status[p.id] != OK) return;
  int *assignment = out.assignment + p.id * batch.rows;
  W *row_duals = out.row_duals + p.id * batch.rows, *col_duals = out.col_duals + p.id * batch.cols;
  W *short_duals = p.flipped ? col_duals : row_duals, *long_duals = p.flipped ? row_duals : col_duals;
  W *v = reinterpret_cast<W *>(workspace + blockIdx.x * (32 * batch.longer + 8 * batch.shorter));
  int *row_of = reinterpret_cast<int *>(v + 2 * p.m), *col_of = row_of + 4 * p.m;
  Extension<Cost> s{p, v, v + p.m, row_of, row_of + p.m, row_of + 2 * p.m, row_of + 3 * p.m, col_of};
  const auto matched_cost = [&](int i) { return col_of[i] == UNMATCHED ? W(0) : p.signed_cost(i, col_of[i]); };

  W working = limits[p.id];
  int count;
  int64 steps = 0, paths = 0;
  if (pause.resumes()) {
    pause.restore(nullptr, working, count, steps, paths);
  } else {
    // If even the working limit dwarfs the matched costs, all pairs are added here.
    const bool afresh = s.take_over(assignment, long_duals, working, sizes[p.id], count);
    if (working == p.limit && !afresh) return;
    if (afresh) s.unmatch(), count = 0;
    __syncthreads();  // `distance` has been read
  }

  bool fits = true;
  for (W length; count < p.n; count++, paths++) {
    if (pause.is_due()) {
      pause.save(nullptr, working, count, steps, paths);
      return;
    }
    const int sink = s.cheapest_path(length, steps);
    fits = !(sink >= 0 && length == p.limit && length == ceiling<W>());
    if (sink < 0 || length >= p.limit) break;
    s.augment(sink, working = length);
  }

  for (int j = threadIdx.x; j < p.m; j += blockDim.x) {
    long_duals[j] = row_of[j] == UNMATCHED ? 0 : p.with_sign(v[j]);
    if (p.flipped) assignment[j] = row_of[j];
  }
  for (int i = threadIdx.x; i < p.n; i += blockDim.x) {
    short_duals[i] = col_of[i] == UNMATCHED ? 0 : p.with_sign(least(matched_cost(i) - working - v[col_of[i]], W(0)));
    if (!p.flipped) assignment[i] = col_of[i];
  }
  if (threadIdx.x >= 32) return;
  W objective;
  if constexpr (IS_WHOLE<W>) {
    objective = total<uint64>(p.n, [&](int i) { return uint64(p.with_sign(matched_cost(i))); });
    fits &= fabs(total<double>(p.n, [&](int i) { return double(p.with_sign(matched_cost(i))); }) - double(objective)) <= 0x1p62;
  } else {
    objective = total<W>(p.n, [&](int i) { return p.with_sign(matched_cost(i)); });
  }
  if (threadIdx.x) return;
  out.objective[p.id] = objective, out.status[p.id] = fits ? OK : ERROR;
  out.counts[2 * p.id] += steps, out.counts[2 * p.id + 1] += paths;
}
