// An earlier answer, in the caller's terms. It may hold anything: only the work depends on its quality.
#pragma once
#include "oriented.cuh"

// The pointers are null for a cold start.
template <class W>
struct Warm {
  const int *assignment;
  const W *row_duals, *col_duals;

  // Returns a dual of the longer side, with the sign that is minimised.
  template <class Cost>
  __device__ __forceinline__ W dual(const Batch<Cost> &batch, const Oriented<Cost> &p, int j) const {
    const W given = p.flipped ? row_duals[p.id * batch.rows + j] : col_duals[p.id * batch.cols + j], bound = LARGEST_START<W>;
    return given >= -bound && given <= bound ? p.with_sign(given) : 0;
  }

  // The block calls visit(i, j) on each pair that is in range. Pairs may share a row or a column.
  template <class Cost, class Visit>
  __device__ __forceinline__ void each_pair(const Batch<Cost> &batch, const Oriented<Cost> &p, Visit visit) const {
    for (int r = threadIdx.x; r < p.rows; r += blockDim.x)
      if (const int c = assignment[p.id * batch.rows + r]; c >= 0 && c < p.cols) visit(p.flipped ? c : r, p.flipped ? r : c);
  }
};

// By how much another column must beat a row's own, of cost c and dual v. Rounding must not free the row.
template <class W>
__device__ __forceinline__ W slack(W c, W v) {
  return IS_WHOLE<W> ? 0 : W(0x1p-49 * (fabs(double(c)) + fabs(double(v))));
}
