// Finishes every problem on its full matrix, and writes the answer. dense.py has the same method for the
// CPU, and explains it: plain shortest paths, then epsilon scaling if they grow long, and a plain start
// afresh if the duals have outgrown the costs that matter.
//
// A block owns a problem; for K = 1 and 2 it is one warp. With K > 0, shared memory holds 8 bytes a row
// and 16 a column, and for K = 1 the costs as well (tile.cuh). A problem without a workspace has at
// most 64 rows, and starts here; only K = 2 and 4, for 33 to 2,048 columns, then take a warm start. It would
// be slower than K = 1's cold one, and would make the others spill more registers. Limits: 2^24 columns.
#include "../../_runtime/headers/pauses.cuh"
#include "tile.cuh"
#include "warm_start.cuh"

constexpr int FEW_ROWS = FROM_PYTHON(lap.problem.limits.FEW_ROWS);
constexpr int LONG_PATH = FROM_PYTHON(lap.problem.limits.LONG_PATH);
constexpr int MOST_DOUBLINGS = FROM_PYTHON(lap.problem.limits.MOST_DOUBLINGS);
constexpr int MOST_PHASES = FROM_PYTHON(lap.problem.limits.MOST_PHASES);
constexpr int ROUNDING_BITS = FROM_PYTHON(lap.problem.limits.ROUNDING_BITS);
// Scaling starts afresh, which would throw away most of what start.cu has gained.
constexpr int PATIENCE = 16, PATIENCE_AFTER_BALANCING = 64;

template <class W>
__device__ __forceinline__ W power_of_two_below(W x) {
  const double power = __longlong_as_double(__double_as_longlong(double(x)) & 0x7ff0000000000000LL);
  return x > 0 ? W(power) : 0;
}

// How far the solver has come. With the duals and the matching, this is all that a pause must keep.
template <class W>
struct Course {
  W epsilon, first_epsilon;
  W level;  // how far the spare columns' duals were last shifted
  int64 n_steps, n_paths, steps_before;
  int n_free, phase, turn, row, stride;
  int recent;  // 8 times a running mean of the paths' steps
  int doublings, retries;
  bool plain;

  __device__ __forceinline__ void begin(int free_rows, bool may_scale) {
    epsilon = first_epsilon = 0, stride = 1, phase = doublings = 0, retries = may_scale ? 3 : 0;
    begin_phase(free_rows);
  }

  __device__ __forceinline__ void begin_phase(int free_rows) {
    n_free = free_rows, steps_before = n_steps, turn = row = recent = 0, level = 0;
  }
};

template <class Cost, int K>
struct Solver : Search<Cost, K> {
  using W = Work<Cost>;
  using Search<Cost, K>::p, Search<Cost, K>::u, Search<Cost, K>::row_of, Search<Cost, K>::from;
  using Search<Cost, K>::each, Search<Cost, K>::sync, Search<Cost, K>::threads, Search<Cost, K>::nearest;
  using Search<Cost, K>::ONE_WARP;
  W *tile;
  int *earlier_row_of;
  Course<W> course;
  int patience;  // the steps to a row that plain paths may take before scaling begins
  int stuck;  // the row that has no path, or -1

  __device__ __forceinline__ bool any(bool flag) const {
    if constexpr (ONE_WARP) return __any_sync(WHOLE_WARP, flag);
    else return __syncthreads_or(flag);
  }

  __device__ __forceinline__ void unmatch() {
    sync();  // nobody still reads the matching
    each([&](int j, Column<W> &) { row_of[j] = FREE; });
    for (int i = threadIdx.x; i < p.n; i += threads()) u[i] = endless<W>();
    sync();  // all rows are free
  }

  // Column reduction. Returns whether every cost is legal.
  __device__ __forceinline__ bool start_cold() {
    bool illegal = false;
    each([&](int j, Column<W> &column) {
      W low = endless<W>();
      int cheapest = 0;
      const Cost *entry = p.data + j * p.col_stride;
#pragma unroll 16
      for (int i = 0; i < p.n; i++, entry += p.row_stride) {
        const W c = p.with_sign(widen(__ldg(entry)));
        illegal |= !is_legal(c);
        if (c < low) low = c, cheapest = i;
        if constexpr (K == 1) tile[i * p.m + j] = p.capped(c);
      }
      if (j < p.n && p.signed_cost(j, j) == low) cheapest = j;
      const bool reduces = !p.has_spares() && low < endless<W>();
      column.v = reduces ? low : 0, column.rank = reduces ? cheapest : ~0u, from[j] = p.m;
    });
    sync();  // `from` is clear, to hold each row's first column
    each([&](int j, Column<W> &column) { if (column.rank != ~0u) atomicMin(from + column.rank, j); });
    sync();  // every column has asked for its row
    each([&](int j, Column<W> &column) {
      if (column.rank != ~0u && from[column.rank] == j) row_of[j] = column.rank, u[column.rank] = 0;
    });
    sync();  // the matching is whole
    return !any(illegal);
  }

  // Keeps the earlier pairs that no other column beats. Returns whether every cost is legal.
  __device__ __forceinline__ bool start_warm(const Batch<Cost> &batch, Warm<W> warm, bool &vast) {
    each([&](int j, Column<W> &column) { column.v = warm.dual(batch, p, j), from[j] = -1; });
    shift_top_to_zero();
    sync();  // `from` is clear, to hold each row's column
    warm.each_pair(batch, p, [&](int i, int j) { atomicMax(from + i, j), atomicMax(row_of + j, i); });
    for (int i = threadIdx.x; i < p.n; i += threads()) u[i] = -endless<W>();
    sync();  // each row and each column has one partner at most
    each([&](int j, Column<W> &column) {
      const int i = row_of[j];
      const W c = i >= 0 && from[i] == j ? p.cost(i, j) : endless<W>();
      if (c < endless<W>()) u[i] = c - column.v - slack(c, column.v), column.distance = c - column.v;
      else row_of[j] = FREE;
    });
    sync();  // u holds what a column must beat
    bool illegal = false;
    each([&](int j, Column<W> &column) {
      const Cost *entry = p.data + j * p.col_stride;
      uint64 beaten = 0;
#pragma unroll 16
      for (int i = 0; i < p.n; i++, entry += p.row_stride) {
        const W c = p.with_sign(widen(__ldg(entry)));
        illegal |= !is_legal(c), vast |= is_vast(c), beaten |= uint64(p.capped(c) - column.v < u[i]) << i;
      }
      for (; beaten; beaten &= beaten - 1) atomicMin(from + __ffsll(beaten) - 1, -1);
    });
    vast = any(vast || p.needs_plain_search());
    sync();  // `from` has lost the beaten rows, and u is no longer read
    for (int i = threadIdx.x; i < p.n; i += threads()) u[i] = endless<W>();
    sync();  // all rows are free
    each([&](int j, Column<W> &column) {
      if (const int i = row_of[j]; i >= 0 && from[i] == j && !vast) u[i] = column.distance;
      else row_of[j] = FREE;
      if (vast) column.v = 0;
    });
    sync();  // the matching is whole
    return !any(illegal);
  }

  __device__ __forceinline__ void start_from(const W *v, const int *col) {
    each([&](int j, Column<W> &column) { column.v = v[j]; });
    for (int i = threadIdx.x; i < p.n; i += threads())
      if (const int j = col[i]; j >= 0) row_of[j] = i, u[i] = p.cost(i, j) - v[j];
    sync();  // the matching is whole
  }

  // Gives the rows that have dropped out the free columns of dual 0, in order. Returns how many get none.
  __device__ __forceinline__ int seat_dropped(const W *v, const int *col) {
    if (const int lane = threadIdx.x; lane < 32) {
      const auto place = [&](bool counts, int &count) {
        const unsigned all = __ballot_sync(WHOLE_WARP, counts);
        count += __popc(all);
        return count - __popc(all >> lane);
      };
      int n_seats = 0, n_dropped = 0;
      for (int j = lane; j - lane < p.m; j += 32) {
        const bool is_seat = j < p.m && row_of[j] == FREE && v[j] == 0;
        if (const int k = place(is_seat, n_seats); is_seat) from[k] = j;
      }
      __syncwarp();  // `from` lists the seats
      for (int i = lane; i - lane < p.n; i += 32) {
        const bool is_dropped = i < p.n && col[i] == DROPPED;
        if (const int k = place(is_dropped, n_dropped); is_dropped && k < n_seats) row_of[from[k]] = i, u[i] = p.limit;
      }
      __syncwarp();  // the list has been read
      if (lane == 0) from[0] = max(n_dropped - n_seats, 0);
    }
    sync();  // the matching is whole
    const int n_standing = from[0];
    sync();  // `from` is free again
    return n_standing;
  }

  // Takes over from the earlier launches, or from a warm start, or starts cold. Returns whether every cost is legal.
  __device__ __forceinline__ bool start(const Batch<Cost> &batch, Scratch scratch, Warm<W> warm) {
    unmatch();
    bool legal, plain = true;
    int n_free = p.n;
    if (K != 1 && scratch.workspace) {
      const Workspace<W> work(scratch, batch, blockIdx.x);
      const Progress &progress = scratch.progress[blockIdx.x];
      const W *v = progress.helped(p.n) ? work.v : work.start_v;
      const int *col = progress.helped(p.n) ? work.col : work.start_col;
      legal = !progress.illegal, plain = progress.vast;
      course.n_steps = progress.n_steps + progress.rounds, course.n_paths = progress.n_paths;
      if (plain) each([](int, Column<W> &column) { column.v = 0; });
      else if (legal) start_from(v, col), n_free = progress.rows_left(p.n) + (p.limited ? seat_dropped(v, col) : 0);
    } else if ((K == 2 || K == 4) && warm.assignment) {
      plain = false, legal = start_warm(batch, warm, plain);
    } else {
      legal = start_cold();
    }
    course.plain = plain, course.begin(n_free, !plain && p.n > FEW_ROWS);
    return legal;
  }

  // Shifts the columns' duals so that the highest is 0. This leaves u stale.
  __device__ __forceinline__ void shift_top_to_zero() {
    W low = endless<W>();
    unsigned rank = 0;
    each([&](int, Column<W> &column) { low = least(low, 0 - column.v); });
    low = nearest(low, rank);
    each([&](int, Column<W> &column) { column.v += low; });
  }

  // Only a square problem's duals may be shifted.
  __device__ __forceinline__ void centre() {
    if (p.n == p.m) shift_top_to_zero();
  }

  // Columns left over must share the highest dual. Those that do not are exchanged, as if rows of zero
  // costs had to take them. Returns false if a pause is due first.
  __device__ __forceinline__ bool settle_spares(Pause &pause) {
    bool owing = false;
    each([&](int j, Column<W> &column) { owing |= row_of[j] == FREE && column.v != 0; });
    if (!any(owing)) return true;
    each([&](int j, Column<W> &column) { if (row_of[j] == FREE && column.v == 0) row_of[j] = SPARE; });
    while (any(owing)) {
      if (!ONE_WARP && pause.is_due()) return false;
      const Path<W> path = this->augment(-1, course.epsilon);
      course.n_steps += path.steps, course.n_paths++, course.level = path.length, owing = false;
      each([&](int j, Column<W> &) { owing |= row_of[j] == FREE; });
    }
    each([&](int j, Column<W> &column) { column.v = row_of[j] < 0 ? 0 : least(column.v + course.level, W(0)); });
    return true;
  }

  // Sums term(j, column) over the matched columns. Every thread gets the result.
  template <class Term>
  __device__ __forceinline__ int64 matched_sum(Term term) {
    uint64 *const counter = reinterpret_cast<uint64 *>(this->reached_at), own = 0;
    sync();  // the last sum has been read
    if (threadIdx.x == 0) *counter = 0;
    sync();  // the counter is clear
    each([&](int j, Column<W> &column) { if (row_of[j] >= 0) own += term(j, column); });
    atomicAdd(counter, own);
    sync();  // the counter is complete
    return *counter;
  }

  // Whether a third of the rows have another column than at the last call.
  __device__ __forceinline__ bool still_moving() {
    const int64 moved = matched_sum([&](int j, Column<W> &) { return row_of[j] != earlier_row_of[j]; });
    each([&](int j, Column<W> &) { earlier_row_of[j] = row_of[j]; });
    return 3 * moved > p.n;
  }

  // A few units in the last place of a typical matched pair. One sum has the count below, and the exponents above.
  __device__ __forceinline__ W rounding() {
    if constexpr (IS_WHOLE<W>) return 0;
    const int64 both = matched_sum([&](int j, Column<W> &column) {
      const double size = magnitude(p.cost(row_of[j], j)) + magnitude(column.v);
      return size > 0 ? int64(__double2hiint(size) >> 20) << 25 | 1 : 0;
    });
    return both ? ldexp(1.0, int((both >> 25) / (both % (1 << 25))) - 1022 - ROUNDING_BITS) : 0;
  }

  // Gives the columns that are matched at the limit one dual, the highest. It leaves u stale.
  __device__ __forceinline__ void level_dropped() {
    W low = 0;
    unsigned rank = 0;
    each([&](int j, Column<W> &column) { if (row_of[j] >= 0 && p.cost(row_of[j], j) == p.limit) low = least(low, column.v); });
    low = nearest(low, rank);
    each([&](int, Column<W> &column) { column.v = least(column.v - low, W(0)); });
  }

  // Returns false if a pause is due first. A later call then goes on from there.
  __device__ __forceinline__ bool match_all(Pause &pause) {
    Course<W> &c = course;
    for (;; c.phase++, c.begin_phase(p.n)) {
      bool restarts = false;
      for (; c.turn < p.n && c.n_free && !restarts; c.turn++, c.row += c.row + c.stride < p.n ? c.stride : c.stride - p.n) {
        if (u[c.row] != endless<W>()) continue;
        if (!ONE_WARP && pause.is_due()) return false;
        const Path<W> path = this->augment(c.row, c.epsilon);
        c.n_steps += path.steps, c.n_paths++, c.n_free--;
        if (path.length == endless<W>()) {
          stuck = c.row;
          return true;
        }
        if constexpr (ONE_WARP) continue;
        c.recent += path.steps - c.recent / 8;
        if (c.recent <= 8 * LONG_PATH) continue;
        const int64 ahead = int64(c.n_free) * c.recent / 8;
        if (c.epsilon == 0 && c.retries && c.n_steps - c.steps_before + 3 * ahead > int64(patience) * p.n && ahead > p.n) {
          c.epsilon = power_of_two_below(most((path.length - path.first_step) / path.steps, W(IS_WHOLE<W>)));
          if ((restarts = c.epsilon > 0)) c.retries--, c.doublings = MOST_DOUBLINGS;
        } else if (c.doublings && ahead > 2LL * p.n && !(IS_WHOLE<W> && is_vast(c.epsilon))) {
          c.epsilon *= 2, c.recent /= 2, c.doublings--;
        }
      }
      if (!restarts && p.n < p.m && !settle_spares(pause)) return false;
      if (ONE_WARP || c.epsilon == 0) return true;
      const W finest = rounding();
      if (restarts) {
        c.first_epsilon = c.epsilon = most(c.epsilon, finest);
        each([&](int j, Column<W> &) { earlier_row_of[j] = FREE; });
        c.stride = coprime_stride();
      } else if (c.epsilon <= finest) {
        return true;
      } else {
        const bool goes_on = still_moving() || c.epsilon > 16 * c.first_epsilon || c.epsilon <= 64 * finest;
        c.epsilon = goes_on && c.phase < MOST_PHASES ? most(c.epsilon / 4, finest) : 0, c.doublings = 0;
      }
      centre();
      if (p.limited) level_dropped();
      unmatch();
    }
  }

  // Visits the rows in a scattered order, which keeps early paths short where costs follow the index.
  __device__ __forceinline__ int coprime_stride() const {
    for (int stride = p.n * 0.618;; stride++) {
      int a = p.n, b = stride;
      while (b) {
        const int rest = a % b;
        a = b, b = rest;
      }
      if (a == 1) return stride;
    }
  }

  // Sums 32 interleaved parts and then a tree, as cpu/solve.py does. Warp 0 has the answer.
  template <class Sum, class Term>
  __device__ __forceinline__ Sum total(int count, Term term) const {
    Sum sum = 0;
    if (threadIdx.x < 32) {
      for (int k = threadIdx.x; k < count; k += 32) sum += term(k);
      for (int apart = 16; apart; apart /= 2) sum += __shfl_xor_sync(WHOLE_WARP, sum, apart);
    }
    return sum;
  }

  __device__ __forceinline__ bool lost_precision() {
    if constexpr (IS_WHOLE<W>) return false;
    sync();  // u is no longer read
    each([&](int j, Column<W> &column) {
      if (const int i = row_of[j]; i >= 0) u[i] = magnitude(column.v) + magnitude(course.level) - 2048 * magnitude(p.cost(i, j));
    });
    sync();  // u holds the terms
    return any(total<W>(p.n, [&](int i) { return u[i]; }) > 0);
  }

  __device__ __forceinline__ void write(const Batch<Cost> &batch, Answers<W> out, Status status) {
    int *assignment = out.assignment + p.id * batch.rows;
    W *row_duals = out.row_duals + p.id * batch.rows, *col_duals = out.col_duals + p.id * batch.cols;
    W *short_duals = p.flipped ? col_duals : row_duals, *long_duals = p.flipped ? row_duals : col_duals;
    for (int r = threadIdx.x; r < batch.rows; r += threads()) assignment[r] = -1, row_duals[r] = 0;
    for (int c = threadIdx.x; c < batch.cols; c += threads()) col_duals[c] = 0;
    if (status == OK && p.limited) centre();
    sync();  // the outputs are blank, and u is free to hold the matched costs
    if (status == INFEASIBLE) {
      each([&](int j, Column<W> &column) { if (column.rank & SCANNED) long_duals[j] = -1, short_duals[row_of[j]] = 1; });
      if (threadIdx.x == 0) short_duals[stuck] = 1;
    } else if (status == OK) {
      each([&](int j, Column<W> &column) {
        const int i = row_of[j];
        if (i < 0) return;
        const W c = p.signed_cost(i, j);
        const bool dropped = p.limited && c >= p.limit;
        u[i] = dropped ? 0 : p.with_sign(c);
        if (dropped) return;
        assignment[p.flipped ? j : i] = p.flipped ? i : j;
        long_duals[j] = p.with_sign(column.v);
        short_duals[i] = p.with_sign(p.limited ? least(c - p.limit - column.v, W(0)) : c - column.v);
      });
    }
    sync();  // u holds the matched costs
    const int count = status == OK ? p.n : 0;
    W objective;
    if constexpr (IS_WHOLE<W>) {
      objective = total<uint64>(count, [&](int i) { return uint64(u[i]); });
      if (fabs(total<double>(count, [&](int i) { return double(u[i]); }) - double(objective)) > 0x1p62) status = ERROR;
    } else {
      objective = total<W>(count, [&](int i) { return u[i]; });
      if (status != OK) objective = status == INFEASIBLE ? p.with_sign(INF) : INF - INF;
    }
    if (threadIdx.x) return;
    out.objective[p.id] = objective, out.status[p.id] = status, out.verdict[p.id] = UNCHECKED, out.duality_gap[p.id] = INF - INF;
    out.counts[2 * p.id] = course.n_steps, out.counts[2 * p.id + 1] = course.n_paths;
  }
};

template <class Cost, int K>
__global__ void __launch_bounds__(K == 1 || K == 2 ? 32 : K ? 512 : 1024, K == 1 ? 24 : K == 2 ? 32 : 1)
    dense(Batch<Cost> batch, Scratch scratch, Warm<Work<Cost>> warm, Answers<Work<Cost>> out, char *overflow, Pauses pauses) {
  Pause pause(pauses);
  if (pause.is_done()) return;
  using W = Work<Cost>;
  extern __shared__ double staged[];
  __shared__ Nearest of_warps[K == 1 || K == 2 ? 1 : 64];
  const Oriented<Cost> p(batch, blockIdx.x);
  // For K = 0, `overflow` has 8 n + 40 m bytes a problem.
  char *own = K ? reinterpret_cast<char *>(staged) : overflow + blockIdx.x * (8 * batch.shorter + 40 * batch.longer);
  W *u = reinterpret_cast<W *>(own);
  int *row_of = reinterpret_cast<int *>(u + p.n + p.m), *from = row_of + p.m;
  Solver<Cost, K> solver{{p, u, u + p.n, row_of, from, of_warps, reinterpret_cast<Column<W> *>(from + p.m)}};
#pragma unroll
  for (int k = 0; k < K; k++) solver.held[k] = {0, solver.closed(), BARRED};
  solver.tile = reinterpret_cast<W *>(from + p.m), solver.stuck = -1;
  if (K != 1 && scratch.workspace) {
    solver.earlier_row_of = Workspace<W>(scratch, batch, blockIdx.x).owner;
    solver.patience = scratch.progress[blockIdx.x].started ? PATIENCE_AFTER_BALANCING : PATIENCE;
  }

  Course<W> &course = solver.course;
  bool legal = true;
  if (pause.resumes()) pause.restore(staged, course, solver.held);
  else legal = solver.start(batch, scratch, warm);
  while (legal) {
    if constexpr (K == 1) {
      solver.stuck = match_in_tile(solver.tile, p.n, p.m, u, row_of, solver.held[0], course.n_steps, course.n_paths);
    } else if (!solver.match_all(pause)) {
      pause.save(staged, course, solver.held);
      return;
    }
    if (course.plain || solver.stuck >= 0 || !solver.lost_precision()) break;
    solver.each([](int, Column<W> &column) { column.v = 0; });
    solver.unmatch();
    course.plain = true, course.begin(p.n, false);
  }
  solver.write(batch, out, !legal ? ERROR : solver.stuck >= 0 ? INFEASIBLE : OK);
}
