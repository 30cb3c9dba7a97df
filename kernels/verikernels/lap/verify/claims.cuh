// An answer, as the verifier's kernels read it.
#pragma once
#include "../problem/batch.cuh"

template <class W>
struct Claims {
  const int *assignment;
  const W *row_duals, *col_duals, *objective;
  const signed char *status;
};
