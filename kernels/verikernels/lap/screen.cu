// The passes over whole matrices that come before a search: legality, first duals and candidates.
//
// In `begin` a block owns 32 columns, and its warps share the rows. In `screen` a warp owns up to 32
// rows, and reads those that a column outside their list might now suit. It frees a row whose column is
// not its cheapest under the duals, and lists its cheapest columns.
// Matrices are read through their strides, with 64-bit offsets.
#include "oriented.cuh"

// An earlier answer, in the caller's terms. The pointers are null for a cold start.
template <class W>
struct Warm {
  const int *assignment;
  const W *row_duals, *col_duals;
};

// Takes the longer side's duals, shifted to at most 0, and the pairs that are in range. One warp calls this.
template <class Cost, class W>
__device__ void take_warm(const Batch<Cost> &batch, const Oriented<Cost> &p, Workspace<W> work, Warm<W> warm) {
  const W *duals = p.flipped ? warm.row_duals + p.id * batch.rows : warm.col_duals + p.id * batch.cols;
  const auto dual = [&](int j) {
    const W bound = LARGEST_START<W>;
    return duals[j] >= -bound && duals[j] <= bound ? p.with_sign(duals[j]) : 0;
  };
  W top = -endless<W>();
  for (int j = threadIdx.x; j < p.m; j += 32) top = most(top, dual(j));
  top = -warp_least(-top);
  for (int j = threadIdx.x; j < p.m; j += 32) work.v[j] = work.start_v[j] = dual(j) - top, work.owner[j] = -1;
  for (int i = threadIdx.x; i < p.n; i += 32) work.col[i] = -1;
  __syncwarp();  // owner and col are clear
  for (int r = threadIdx.x; r < p.rows; r += 32) {
    const int c = warm.assignment[p.id * batch.rows + r];
    if (c < 0 || c >= p.cols) continue;
    // Where two rows claim a column the later has it; `screen` frees the other.
    atomicMax(work.col + (p.flipped ? c : r), p.flipped ? r : c);
    atomicMax(work.owner + (p.flipped ? r : c), p.flipped ? c : r);
  }
}

template <class Cost>
__global__ void __launch_bounds__(1024)
    begin(Batch<Cost> batch, char *workspace, Progress *progress, Warm<Work<Cost>> warm) {
  using W = Work<Cost>;
  __shared__ W minima[32][32];
  const int spans = (batch.longer + 31) / 32, at = blockIdx.x / spans, span = blockIdx.x % spans;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32, j = span * 32 + lane;
  const Oriented<Cost> p(batch, at);
  const Workspace<W> work(workspace, batch, at);
  if (warm.assignment) {
    if (span == 0 && warp == 0) take_warm(batch, p, work, warm);
  }
  W low = endless<W>();
  bool illegal = false, vast = false;
  if (j < p.m) {
#pragma unroll 8
    for (int i = warp; i < p.n; i += warps) {
      const W c = p.signed_cost(i, j);
      illegal |= !is_legal(c), vast |= is_vast(c), low = least(low, c);
    }
  }
  if (illegal) progress[at].illegal = 1;
  if (vast || (p.limited && is_vast(p.limit))) progress[at].vast = 1;
  if (warm.assignment) return;
  minima[warp][lane] = low;
  __syncthreads();  // minima is complete
  if (warp || j >= p.m) return;
  for (int other = 1; other < warps; other++) low = least(low, minima[other][lane]);
  low = p.capped(low);
  // A column that may stay unmatched must start at 0.
  work.v[j] = work.start_v[j] = p.n == p.m && low < endless<W>() ? low : 0;
  if (j < p.n) work.col[j] = -1;
}

// A lane's two cheapest columns.
template <class W>
struct TopTwo {
  W first, second;
  int first_col, second_col;

  __device__ __forceinline__ void offer(W r, int j) {
    const bool leads = r < first, places = r < second;
    second = leads ? first : places ? r : second, second_col = leads ? first_col : places ? j : second_col;
    first = leads ? r : first, first_col = leads ? j : first_col;
  }
};

// A lane goes round from the diagonal and keeps the first of equals, so that ties spread over all columns.
template <class Cost, class W>
__device__ __forceinline__ TopTwo<W> scan_row(const Oriented<Cost> &p, const W *v, int i) {
  const unsigned lane = threadIdx.x % 32, round = (p.m + 127) & ~127;
  const Cost *row = p.data + i * p.row_stride;
  TopTwo<W> top{endless<W>(), endless<W>(), int(lane), int(lane + 32)};
  for (unsigned done = 0, j = i & ~31 | lane; done < round; done += 128) {
    unsigned cols[4];
    W c[4], duals[4];
#pragma unroll
    for (int k = 0; k < 4; k++, j = j + 32 < round ? j + 32 : lane) {
      const unsigned inside = min(cols[k] = j, p.m - 1);
      c[k] = widen(__ldg(row + inside * p.col_stride)), duals[k] = v[inside];
    }
    if (p.maximize || p.limited) {
#pragma unroll
      for (int k = 0; k < 4; k++) c[k] = p.capped(p.with_sign(c[k]));
    }
#pragma unroll
    for (int k = 0; k < 4; k++) top.offer(cols[k] < p.m ? c[k] - duals[k] : endless<W>(), cols[k]);
  }
  return top;
}

// Lists the cheapest of the lanes' columns, ranked by the leading bits of their excess over `low`. Between
// lanes a tie goes to the diagonal, and then at random, so that the graph is well mixed.
template <class Cost, class W>
__device__ __forceinline__ void list_row(const Oriented<Cost> &p, Workspace<W> work, int i, TopTwo<W> top, W low, int count) {
  const unsigned lane = threadIdx.x % 32, shuffled = (lane ^ i) * (i * 0x9e3779b1u >> 27 | 1) % 32;
  const auto key = [&](W r, unsigned second) {
    const unsigned leading = r < endless<W>() ? __double2hiint(double(r - low)) & 0x7fffffff : 0x7ff00000;
    return (leading & ~0x7ffu) | second << 10 | shuffled << 5 | lane;
  };
  unsigned own = key(top.first, 0), next = key(top.second, 1), chosen = 0;
  for (int four = 0; four < count; four += 4) {
#pragma unroll
    for (int k = four; k < four + 4; k++) {
      const unsigned winner = warp_min(own);
      if (lane == k) chosen = winner;
      if (own == winner) own = next, next = ~0u;
    }
  }
  const W floor = warp_least(next == ~0u ? top.second : top.first);
  const int first = __shfl_sync(WHOLE_WARP, top.first_col, chosen), second = __shfl_sync(WHOLE_WARP, top.second_col, chosen);
  const int j = chosen & 1 << 10 ? second : first;
  if (lane < count) work.candidate[int64(i) * count + lane] = j, work.candidate_cost[int64(i) * count + lane] = p.cost(i, j);
  if (lane == 0) work.floor[i] = floor;
}

// `count` candidates are listed; it is 0, or a multiple of 4 with m at least 64. A warp owns `share` rows.
template <class Cost>
__global__ void __launch_bounds__(128)
    screen(Batch<Cost> batch, char *workspace, Progress *progress, int pass, int count, int share) {
  using W = Work<Cost>;
  const int spans = (batch.shorter + 4 * share - 1) / (4 * share), at = blockIdx.x / spans, lane = threadIdx.x % 32;
  const int first = (blockIdx.x % spans * 4 + threadIdx.x / 32) * share, i = first + lane;
  if (progress[at].passes != pass || progress[at].illegal || progress[at].vast) return;
  const Oriented<Cost> p(batch, at);
  const Workspace<W> work(workspace, batch, at);

  const bool own = lane < share && i < p.n;
  int col = own ? work.col[i] : -1;
  const W c = col >= 0 ? p.cost(i, col) : 0, v = col >= 0 ? work.v[col] : 0;
  const bool doubtful = own && (col < 0 ? count > 0 : pass == 0 || c - v > work.floor[i]);
  __syncwarp();  // the floors have been read
  W cheapest = c - v;
  for (unsigned left = __ballot_sync(WHOLE_WARP, doubtful); left; left &= left - 1) {
    const int row = first + __ffs(left) - 1;
    const TopTwo<W> top = scan_row(p, work.v, row);
    const W low = warp_least(top.first);
    if (row == i) cheapest = low;
    if (count) list_row(p, work, row, top, low, count);
  }
  // Rounding in the duals must not free a row.
  const W slack = IS_WHOLE<W> ? 0 : W(0x1p-49 * (fabs(double(c)) + fabs(double(v))));
  if (col >= 0 && (c == endless<W>() || c - v > cheapest + slack || (pass == 0 && work.owner[col] != i))) col = -1;
  if (own) work.col[i] = col;
  if (own && pass == 0) work.start_col[i] = col;
  const int n_free = __popc(__ballot_sync(WHOLE_WARP, own && col < 0));
  if (lane == 0 && n_free) atomicAdd(&progress[at].free_rows[pass], n_free);
}
