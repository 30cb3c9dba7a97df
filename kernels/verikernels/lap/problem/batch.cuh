// The memory layout of a batch of cost matrices, and arithmetic on costs. The solver and the verifier share
// it.
#pragma once
#include "../../_runtime/headers/common.cuh"

// Floats are worked in double, and integers in int64.
template <class Cost> struct WorkType { using type = double; };
template <> struct WorkType<int> { using type = int64; };
template <> struct WorkType<int64> { using type = int64; };
template <class Cost> using Work = typename WorkType<Cost>::type;

template <class W> constexpr bool IS_WHOLE = W(1) / W(2) == W(0);

// Infinity, or the largest integer.
template <class W> PORTABLE W endless() {
  if constexpr (IS_WHOLE<W>) return 0x7fffffffffffffffLL;
  else return INF;
}

template <class W> PORTABLE W least(W a, W b) { return b < a ? b : a; }
template <class W> PORTABLE W most(W a, W b) { return b > a ? b : a; }
template <class W> PORTABLE W magnitude(W a) { return a < 0 ? -a : a; }

PORTABLE int64 widen(int c) { return c; }
PORTABLE int64 widen(int64 c) { return c; }
PORTABLE double widen(double c) { return c; }
PORTABLE double widen(float c) {
#ifdef __CUDACC__
  // CuPy compiles with -ftz=true, under which a cast would flush subnormal costs to zero.
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(c));
  return wide;
#else
  return c;
#endif
}

constexpr int64 LARGEST_INTEGER = FROM_PYTHON(lap.problem.limits.LARGEST_INTEGER);
constexpr int64 ROOMY_INTEGER = FROM_PYTHON(lap.problem.limits.ROOMY_INTEGER);
constexpr double LARGEST_FLOAT = FROM_PYTHON(lap.problem.limits.LARGEST_FLOAT);
constexpr double ROOMY_FLOAT = FROM_PYTHON(lap.problem.limits.ROOMY_FLOAT);

// Whether a cost is within the limits. It must already have the sign that is minimised.
PORTABLE bool is_legal(double c) { return (fabs(c) <= LARGEST_FLOAT) | (c == INF); }
PORTABLE bool is_legal(int64 c) { return c >= -LARGEST_INTEGER && c <= LARGEST_INTEGER; }

// Costs that leave no headroom for anything but the plain search.
PORTABLE bool is_vast(double c) { return (fabs(c) > ROOMY_FLOAT) & (c != INF); }
PORTABLE bool is_vast(int64 c) { return magnitude(c) > ROOMY_INTEGER; }

// A quick test for costs that, under either sign, are legal and not vast.
PORTABLE bool is_modest(double c) { return fabs(c) <= ROOMY_FLOAT; }
PORTABLE bool is_modest(int64 c) { return c >= -ROOMY_INTEGER && c <= ROOMY_INTEGER; }

// Passed by value, and built by launch.py. Strides count entries.
template <class Cost>
struct Batch {
  const Cost *data;
  const int64 *table;  // null, or for each problem: id, offset, rows, cols, row stride, column stride
  int64 stride, row_stride, col_stride;
  int64 rows, cols;          // of every problem if there is no table; always the outputs' widths
  int64 shorter, longer;     // the most in this launch
  int64 maximize, limited;
  Work<Cost> limit;          // with the sign that is minimised
  const Work<Cost> *limits;  // null, or by problem id: a limit in place of that one
  const bool *offsets;       // null, or by problem id: whether the costs share a large offset
};

// One matrix, as the caller gave it. `id` is its row in the outputs.
template <class Cost>
struct Problem {
  const Cost *data;
  int64 id, row_stride, col_stride;
  int rows, cols;
  bool maximize, limited;
  Work<Cost> limit;

  PORTABLE Problem(const Batch<Cost> &b, int64 at) : maximize(b.maximize), limited(b.limited), limit(b.limit) {
    if (b.table) {
      const int64 *entry = b.table + 6 * at;
      id = entry[0], data = b.data + entry[1], rows = entry[2], cols = entry[3];
      row_stride = entry[4], col_stride = entry[5];
    } else {
      id = at, data = b.data + at * b.stride, rows = b.rows, cols = b.cols;
      row_stride = b.row_stride, col_stride = b.col_stride;
    }
    if (b.limits) limit = b.limits[id];
  }

  PORTABLE Work<Cost> with_sign(Work<Cost> c) const { return maximize ? -c : c; }
  PORTABLE Work<Cost> signed_cost(int i, int j) const { return with_sign(widen(data[i * row_stride + j * col_stride])); }
};
