// One shortest augmenting path over the full matrix (Dijkstra's search, as in Jonker and Volgenant, 1987).
//
// A block owns the problem, and a warp 32 K neighbouring columns in registers; for K = 0 each thread has
// any number in memory. Among equal distances a free column wins, and then the lowest, so the path
// does not depend on K or on the block size.
#pragma once
#include "oriented.cuh"

// A column's rank is its index under these flags, so that the lowest rank wins a tie.
constexpr unsigned MATCHED = 1u << 29, SCANNED = 1u << 30, BARRED = 1u << 31, INDEX = MATCHED - 1;
// In row_of, for a column with no row.
constexpr int FREE = -1, SPARE = -2;

template <class W>
struct Column {
  W v, distance;
  unsigned rank;
};

struct __align__(16) Nearest {
  uint64 key;
  unsigned rank;
};

template <class W>
struct Path {
  W length, first_step;  // the distances of the last and the first column reached
  int steps;
};

template <class Cost, int K>
struct Search {
  using W = Work<Cost>;
  static constexpr bool ONE_WARP = K == 1 || K == 2;

  const Oriented<Cost> &p;
  W *u;                // endless for a free row
  W *reached_at;       // the distance of a scanned column
  int *row_of, *from;  // `from` is the column before this one on its path, or -1
  Nearest *of_warps;   // (2, 32)
  Column<W> *in_memory;
  Column<W> held[K ? K : 1];
  int turn;

  __device__ __forceinline__ int threads() const { return ONE_WARP ? 32 : blockDim.x; }

  __device__ __forceinline__ int first_held() const { return ONE_WARP ? threadIdx.x : threadIdx.x / 32 * 32 * K + threadIdx.x % 32; }

  __device__ __forceinline__ void sync() const {
    if constexpr (ONE_WARP) __syncwarp();
    else __syncthreads();
  }

  // Calls visit(j, column) on each of this thread's columns.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
    if constexpr (K == 0) {
      for (int j = threadIdx.x; j < p.m; j += threads()) visit(j, in_memory[j]);
    } else {
#pragma unroll
      for (int k = 0; k < K; k++)
        if (const int j = first_held() + 32 * k; j < p.m) visit(j, held[k]);
    }
  }

  // The block's least (value, rank), known to every thread.
  __device__ __forceinline__ W nearest(W value, unsigned &rank) {
    const uint64 own = ordered(value);
    uint64 key = warp_min(own);
    rank = warp_min(own == key ? rank : ~0u);
    if (threads() == 32) {
      if constexpr (!ONE_WARP) __syncwarp();  // callers count on a barrier
    } else {
      Nearest *slots = of_warps + (turn ^= 32);
      if (threadIdx.x % 32 == 0) slots[threadIdx.x / 32] = {key, rank};
      __syncthreads();  // every warp has written; the other half of of_warps is free again
      const Nearest other = slots[min(threadIdx.x % 32, blockDim.x / 32 - 1)];
      key = warp_min(other.key);
      rank = warp_min(other.key == key ? other.rank : ~0u);
    }
    return from_ordered<W>(key);
  }

  // A scanned or barred column's distance. Nothing compares as less than NaN, so floats need no other test.
  static __device__ __forceinline__ W closed() {
    if constexpr (IS_WHOLE<W>) return endless<W>();
    else return __longlong_as_double(-1);
  }

  // Row i's costs in the columns first + k * apart. Row -1 costs nothing anywhere.
  template <int COUNT>
  __device__ __forceinline__ void load(int i, int first, int apart, W (&costs)[COUNT]) const {
    const Cost *row = p.data + i * p.row_stride;
    if (i >= 0 && p.col_stride == 1 && (first | 31) + (COUNT - 1) * apart < p.m) {
#pragma unroll
      for (int k = 0; k < COUNT; k++) costs[k] = widen(__ldg(row + first + k * apart));
    } else {
      row += first * p.col_stride;
#pragma unroll
      for (int k = 0; k < COUNT; k++, row += apart * p.col_stride)
        costs[k] = i >= 0 && k * apart < p.m - first ? widen(__ldg(row)) : 0;
    }
    if (i >= 0 && (p.maximize || p.limited)) {
#pragma unroll
      for (int k = 0; k < COUNT; k++) costs[k] = p.capped(p.with_sign(costs[k]));
    }
  }

  // Closes the column of `rank`, offers all others the path through row i, and finds the nearest.
  __device__ __forceinline__ W scan(int i, W base, int previous, unsigned &rank) {
    const unsigned reached = rank;
    const auto close = [&](Column<W> &column) {
      if (column.rank == reached) column.rank |= SCANNED, column.distance = closed();
    };
    const auto relax = [&](int j, Column<W> &column, W c) {
      const W distance = c - column.v + base;
      if ((!IS_WHOLE<W> || column.rank < SCANNED) & (distance < column.distance)) column.distance = distance, from[j] = previous;
    };
    W low = endless<W>(), costs[K ? K : 4];
    rank = ~0u;
    if constexpr (K == 0) {
      if (previous >= 0 && previous % threads() == threadIdx.x) close(in_memory[previous]);
      for (int first = threadIdx.x; first < p.m; first += 4 * threads()) {
        load(i, first, threads(), costs);
#pragma unroll
        for (int k = 0, j = first; k < 4 && j < p.m; k++, j += threads()) {
          Column<W> &column = in_memory[j];
          relax(j, column, costs[k]);
          if (column.distance < low || (column.distance == low && column.rank < rank)) low = column.distance, rank = column.rank;
        }
      }
    } else {
      load(i, first_held(), 32, costs);
      if (ONE_WARP || unsigned(previous) / (32 * K) == threadIdx.x / 32) {
#pragma unroll
        for (int k = 0; k < K; k++) close(held[k]);
      }
#pragma unroll
      for (int k = 0; k < K; k++) relax(first_held() + 32 * k, held[k], costs[k]), low = least(low, held[k].distance);
#pragma unroll
      for (int k = 0; k < K; k++) rank = min(rank, held[k].distance == low ? held[k].rank : ~0u);
    }
    return nearest(low, rank);
  }

  // Matches `root`, or with root -1 gives up one more column as spare. Every column reached gets
  // `epsilon` dearer than it need be. The length is endless if there is no path, and nothing has changed.
  __device__ __forceinline__ Path<W> augment(int root, W epsilon) {
    each([&](int j, Column<W> &column) {
      column.distance = row_of[j] == SPARE ? closed() : endless<W>();
      column.rank = j | (row_of[j] >= 0 ? MATCHED : row_of[j] == SPARE ? BARRED : 0);
    });
    unsigned rank = ~0u;
    Path<W> path{};
    W reach, base = 0;
    for (int i = root, j = -1;; j = rank & INDEX, i = row_of[j], base = reach - u[i]) {
      reach = scan(i, base, j, rank);
      if (!path.steps++) path.first_step = reach;
      // At an endless distance a free column wins the tie, which ends the search.
      if (rank < MATCHED) break;
      if (threadIdx.x == 0) reached_at[rank & INDEX] = reach;
    }
    path.length = reach;
    if (reach == endless<W>()) return path;

    if constexpr (ONE_WARP) sync();  // all lanes have read u, and reached_at is complete
    each([&](int j, Column<W> &column) {
      if (column.rank & SCANNED) {
        const W rise = reach - reached_at[j] + epsilon;
        column.v -= rise, u[row_of[j]] += rise;
      } else if (column.rank == rank) {
        column.v -= epsilon;
      }
    });
    sync();  // row_of has been read, and `from` is complete
    if (threadIdx.x == 0) {
      int j = rank;
      for (int before = from[j]; before >= 0; j = before, before = from[j]) row_of[j] = row_of[before];
      row_of[j] = root < 0 ? SPARE : root;
      if (root >= 0) u[root] = reach + epsilon;
    }
    sync();  // the matching and u are whole again
    return path;
  }
};
