// One shortest augmenting path over the full matrix (Dijkstra's search, as in Jonker and Volgenant, 1987).
//
// A block owns the problem, and thread t its columns t, t + blockDim, ...: K of them in registers, or for
// K = 0 any number in memory. Among equal distances a free column wins, and then the lowest, so the path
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
  W *u;               // endless for a free row
  int *row_of, *from;  // `from` is the column before this one on its path, or -1
  Nearest *of_warps;  // (2, 32)
  Column<W> *in_memory;
  Column<W> held[K ? K : 1];
  int turn;

  __device__ __forceinline__ int threads() const { return ONE_WARP ? 32 : blockDim.x; }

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
        if (const int j = threadIdx.x + k * threads(); j < p.m) visit(j, held[k]);
    }
  }

  // The block's least (value, rank), known to every thread.
  __device__ __forceinline__ W nearest(W value, unsigned &rank) {
    const uint64 own = ordered(value);
    uint64 key = warp_min(own);
    rank = warp_min(own == key ? rank : ~0u);
    if constexpr (!ONE_WARP) {
      Nearest *slots = of_warps + (turn ^= 32);
      if (threadIdx.x % 32 == 0) slots[threadIdx.x / 32] = {key, rank};
      __syncthreads();  // every warp has written; the other half of of_warps is free again
      const Nearest other = slots[min(threadIdx.x % 32, blockDim.x / 32 - 1)];
      key = warp_min(other.key);
      rank = warp_min(other.key == key ? other.rank : ~0u);
    }
    return from_ordered<W>(key);
  }

  // Offers every open column the path through row i, and finds the nearest. Row -1 costs nothing anywhere.
  template <bool REAL>
  __device__ __forceinline__ W scan(int i, W base, int previous, unsigned &rank) {
    const unsigned reached = rank;
    const Cost *row = p.data + i * p.row_stride + threadIdx.x * p.col_stride;
    const int64 apart = threads() * p.col_stride;
    W low = endless<W>();
    rank = ~0u;
    const auto relax = [&](int j, Column<W> &column, Cost c) {
      if (column.rank >= SCANNED) return;
      const W distance = (REAL ? p.capped(p.with_sign(widen(c))) : 0) - column.v + base;
      if (distance < column.distance) column.distance = distance, from[j] = previous;
      if (column.distance < low || (column.distance == low && column.rank < rank)) low = column.distance, rank = column.rank;
    };
    if constexpr (K == 0) {
      if (reached != ~0u && (reached & INDEX) % threads() == threadIdx.x) in_memory[reached & INDEX].rank |= SCANNED;
#pragma unroll 4
      for (int j = threadIdx.x; j < p.m; j += threads(), row += apart) relax(j, in_memory[j], REAL ? __ldg(row) : 0);
    } else {
      Cost costs[K];
#pragma unroll
      for (int k = 0; k < K; k++) costs[k] = REAL && held[k].rank < SCANNED ? __ldg(row + k * apart) : 0;
#pragma unroll
      for (int k = 0; k < K; k++) {
        if (held[k].rank == reached) held[k].rank |= SCANNED;
        relax(threadIdx.x + k * threads(), held[k], costs[k]);
      }
    }
    return nearest(low, rank);
  }

  // Matches `root`, or with root -1 gives up one more column as spare. Every column reached gets
  // `epsilon` dearer than it need be. The length is endless if there is no path, and nothing has changed.
  __device__ __forceinline__ Path<W> augment(int root, W epsilon) {
    each([&](int j, Column<W> &column) {
      column.distance = endless<W>();
      column.rank = j | (row_of[j] >= 0 ? MATCHED : row_of[j] == SPARE ? BARRED : 0);
    });
    unsigned rank = ~0u;
    W reach = root < 0 ? scan<false>(0, 0, -1, rank) : scan<true>(root, 0, -1, rank);
    Path<W> path{0, reach, 1};
    for (; reach < endless<W>() && rank >= MATCHED; path.steps++) {
      const int j = rank & INDEX, i = row_of[j];
      reach = scan<true>(i, reach - u[i], j, rank);
    }
    path.length = reach;
    if (reach == endless<W>()) return path;

    if constexpr (ONE_WARP) sync();  // all lanes have read u
    each([&](int j, Column<W> &column) {
      if (column.rank & SCANNED) {
        const W rise = reach - column.distance + epsilon;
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
