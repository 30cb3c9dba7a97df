// The passes over whole matrices that come before a search: legality, first duals and candidates.
//
// A cold start has `begin`, in which a block owns 32 columns, and its warps share the rows. A warm one has
// `resume`, in which a block owns a problem, and leaves legality to the first screen. In `screen` a warp
// owns up to 32 rows, and reads those that a column outside their list might now suit. It frees a row whose
// column is not its cheapest under the duals, and lists its cheapest columns.
// Matrices are read through their strides, with 64-bit offsets.
#include "warm_start.cuh"

// Takes the longer side's duals, shifted to at most 0, and the pairs that are in range.
template <class Cost>
__global__ void __launch_bounds__(1024) resume(Batch<Cost> batch, Scratch scratch, Warm<Work<Cost>> warm) {
  using W = Work<Cost>;
  __shared__ W of_warps[32];
  const Oriented<Cost> p(batch, blockIdx.x);
  const Workspace<W> work(scratch, batch, blockIdx.x);
  W low = endless<W>();
  for (int j = threadIdx.x; j < p.m; j += blockDim.x) low = least(low, 0 - warm.dual(batch, p, j)), work.owner[j] = -1;
  for (int i = threadIdx.x; i < p.n; i += blockDim.x) work.col[i] = NONE;
  low = warp_least(low);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = low;
  __syncthreads();  // of_warps is complete, and owner and col are clear
  low = warp_least(of_warps[min(threadIdx.x % 32, blockDim.x / 32 - 1)]);
  for (int j = threadIdx.x; j < p.m; j += blockDim.x) work.v[j] = work.start_v[j] = warm.dual(batch, p, j) + low;
  // Where two rows claim a column the later has it; `screen` frees the other.
  warm.each_pair(batch, p, [&](int i, int j) { atomicMax(work.col + i, j), atomicMax(work.owner + j, i); });
  if (threadIdx.x == 0) scratch.progress[blockIdx.x].warm = 1;
}

template <class Cost>
__global__ void __launch_bounds__(1024) begin(Batch<Cost> batch, Scratch scratch) {
  using W = Work<Cost>;
  __shared__ W minima[32][32];
  const int spans = (batch.longer + 31) / 32, at = blockIdx.x / spans, span = blockIdx.x % spans;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32, j = span * 32 + lane;
  if (scratch.progress[at].started) return;
  const Oriented<Cost> p(batch, at);
  const Workspace<W> work(scratch, batch, at);
  W low = endless<W>();
  bool illegal = false, vast = false;
  if (j < p.m) {
#pragma unroll 8
    for (int i = warp; i < p.n; i += warps) {
      const W c = p.signed_cost(i, j);
      illegal |= !is_legal(c), vast |= is_vast(c), low = least(low, c);
    }
  }
  if (illegal) scratch.progress[at].illegal = 1;
  if (vast || p.needs_plain_search()) scratch.progress[at].vast = 1;
  minima[warp][lane] = low;
  __syncthreads();  // minima is complete
  if (warp || j >= p.m) return;
  for (int other = 1; other < warps; other++) low = least(low, minima[other][lane]);
  work.v[j] = work.start_v[j] = !p.has_spares() && low < endless<W>() ? low : 0;
  if (j < p.n) work.col[j] = NONE;
}

// The columns that a lane keeps. With only two, a few rows in a thousand would miss a column that they need,
// and cost a further pass.
constexpr int DEPTH = 3;

// A lane's cheapest columns, in order.
template <class W>
struct Cheapest {
  W reduced[DEPTH];
  int col[DEPTH];

  __device__ __forceinline__ void offer(W r, int j) {
#pragma unroll
    for (int d = DEPTH - 1; d > 0; d--) {
      const bool passes = r < reduced[d - 1], places = r < reduced[d];
      reduced[d] = passes ? reduced[d - 1] : places ? r : reduced[d], col[d] = passes ? col[d - 1] : places ? j : col[d];
    }
    if (r < reduced[0]) reduced[0] = r, col[0] = j;
  }
};

// A lane goes round from the diagonal and keeps the first of equals, so that ties spread over all columns.
// With CHECKS, it also reports costs that are illegal or vast.
template <bool CHECKS, class Cost, class W>
__device__ __forceinline__ Cheapest<W> scan_row(const Oriented<Cost> &p, const W *v, int i, Progress &progress) {
  const unsigned lane = threadIdx.x % 32, round = (p.m + 127) & ~127;
  const Cost *row = p.data + i * p.row_stride;
  Cheapest<W> top;
#pragma unroll
  for (int d = 0; d < DEPTH; d++) top.reduced[d] = endless<W>(), top.col[d] = lane + d % 2 * 32;
  bool illegal = false, vast = false;
  for (unsigned done = 0, j = i & ~31 | lane; done < round; done += 128) {
    unsigned cols[4];
    W c[4], duals[4];
#pragma unroll
    for (int k = 0; k < 4; k++, j = j + 32 < round ? j + 32 : lane) {
      const unsigned inside = min(cols[k] = j, p.m - 1);
      c[k] = widen(__ldg(row + inside * p.col_stride)), duals[k] = v[inside];
    }
    if (CHECKS && !(is_modest(c[0]) & is_modest(c[1]) & is_modest(c[2]) & is_modest(c[3]))) {
#pragma unroll
      for (int k = 0; k < 4; k++) illegal |= !is_legal(p.with_sign(c[k])), vast |= is_vast(p.with_sign(c[k]));
    }
    if (p.maximize || p.limited) {
#pragma unroll
      for (int k = 0; k < 4; k++) c[k] = p.capped(p.with_sign(c[k]));
    }
#pragma unroll
    for (int k = 0; k < 4; k++) top.offer(cols[k] < p.m ? c[k] - duals[k] : endless<W>(), cols[k]);
  }
  if (CHECKS && illegal) progress.illegal = 1;
  if (CHECKS && (vast || p.needs_plain_search())) progress.vast = 1;
  return top;
}

// Lists the cheapest of the lanes' columns, ranked by the leading bits of their excess over `low`. Between
// lanes a tie goes to the diagonal, and then at random, so that the graph is well mixed.
template <class Cost, class W>
__device__ __forceinline__ void list_row(const Oriented<Cost> &p, Workspace<W> work, int i, Cheapest<W> top, W low, int count) {
  const unsigned lane = threadIdx.x % 32, shuffled = (lane ^ i) * (i * 0x9e3779b1u >> 27 | 1) % 32;
  unsigned keys[DEPTH], chosen = 0;
#pragma unroll
  for (int d = 0; d < DEPTH; d++) {
    const unsigned leading = top.reduced[d] < endless<W>() ? __double2hiint(double(top.reduced[d] - low)) & 0x7fffffff : 0x7ff00000;
    keys[d] = (leading & ~0xfffu) | d << 10 | shuffled << 5 | lane;
  }
  for (int four = 0; four < count; four += 4) {
#pragma unroll
    for (int k = four; k < four + 4; k++) {
      const unsigned winner = warp_min(keys[0]);
      const bool wins = keys[0] == winner;
      if (lane == k) chosen = winner;
#pragma unroll
      for (int d = 0; d < DEPTH; d++) keys[d] = !wins ? keys[d] : d + 1 < DEPTH ? keys[(d + 1) % DEPTH] : ~0u;
    }
  }
  W unlisted = top.reduced[DEPTH - 1];
  int j = 0;
#pragma unroll
  for (int d = 0; d < DEPTH; d++) {
    if (d + 1 < DEPTH && (keys[0] >> 10 & 3) == d) unlisted = top.reduced[d];
    if (const int col = __shfl_sync(WHOLE_WARP, top.col[d], chosen); (chosen >> 10 & 3) == d) j = col;
  }
  const W floor = warp_least(unlisted);
  if (lane < count) work.candidate[int64(i) * count + lane] = j, work.candidate_cost[int64(i) * count + lane] = p.cost(i, j);
  if (lane == 0) work.floor[i] = floor;
}

// `count` candidates are listed, at most DEPTH from a lane; it is 0, or a multiple of 4 up to 32, with m at
// least 64. A warp owns `share` rows. CHECKS is for the first screen of a warm start.
template <class Cost, bool CHECKS>
__global__ void __launch_bounds__(128) screen(Batch<Cost> batch, Scratch scratch, int pass, int count, int share) {
  using W = Work<Cost>;
  const int spans = (batch.shorter + 4 * share - 1) / (4 * share), at = blockIdx.x / spans, lane = threadIdx.x % 32;
  const int first = (blockIdx.x % spans * 4 + threadIdx.x / 32) * share, i = first + lane;
  Progress &progress = scratch.progress[at];
  if (!CHECKS && (progress.passes != pass || progress.auctions != scratch.auctions || progress.barred())) return;
  const Oriented<Cost> p(batch, at);
  const Workspace<W> work(scratch, batch, at);

  const bool own = lane < share && i < p.n;
  int col = own ? work.col[i] : NONE;
  const W c = col >= 0 ? p.cost(i, col) : p.limit, v = col >= 0 ? work.v[col] : 0;
  const bool doubtful = own && (CHECKS || (col == NONE ? count > 0 : c - v > work.floor[i]));
  __syncwarp();  // the floors have been read
  W cheapest = c - v;
  for (unsigned left = __ballot_sync(WHOLE_WARP, doubtful); left; left &= left - 1) {
    const int row = first + __ffs(left) - 1;
    const Cheapest<W> top = scan_row<CHECKS>(p, work.v, row, progress);
    const W low = warp_least(top.reduced[0]);
    if (row == i) cheapest = low;
    if (count) list_row(p, work, row, top, low, count);
  }
  if (col != NONE && (c == endless<W>() || c - v > p.capped(cheapest) + slack(c, v) || (CHECKS && work.owner[col] != i))) col = NONE;
  if (own) work.col[i] = col;
  if (own && pass == 0) work.start_col[i] = col;
  const int n_free = __popc(__ballot_sync(WHOLE_WARP, own && col == NONE));
  if (lane == 0 && n_free) atomicAdd(&progress.free_rows[pass], n_free);
}
