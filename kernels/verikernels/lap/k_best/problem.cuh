// The arrays of records.py, as the kernels of the ranking and of its verifier read them.
#pragma once
#include "../../_runtime/headers/common.cuh"

// A contiguous array, whose first axis is indexed by (). launch.py builds it.
template <class T>
struct Lines {
  T *data;
  int64 length;

  PORTABLE T *operator()(int64 line) const { return data + line * length; }
};

struct Padded {
  Lines<const double> costs;
  Lines<const int64> sizes;
  Lines<const double> row_miss, col_miss;
};

struct Lists {
  Lines<int> assignment;
  Lines<double> objective, missed, u, v;
  Lines<int64> n_found;
  Lines<signed char> status;
};

// One problem with its duals. `height` and `width` are the padded sides.
struct Problem {
  int rows, cols, height, width, k;
  const double *costs, *row_miss, *col_miss;
  double *u, *v;

  PORTABLE Problem(const Padded &padded, const Lists &lists, int64 at)
      : rows(padded.sizes(at)[0]), cols(padded.sizes(at)[1]), height(padded.row_miss.length),
        width(padded.col_miss.length), k(lists.objective.length), costs(padded.costs(at)),
        row_miss(padded.row_miss(at)), col_miss(padded.col_miss(at)), u(lists.u(at)), v(lists.v(at)) {}

  PORTABLE double cost(int i, int j) const { return costs[i * width + j]; }
};

// One bit for each column.
struct ColumnSet {
  unsigned *words;

  PORTABLE ColumnSet(unsigned *memory, int cols) : words(memory) {
    for (int at = 0; 32 * at < cols; at++) words[at] = 0;
  }
  PORTABLE void add(int j) const { words[j / 32] |= 1u << j % 32; }
  PORTABLE bool has(int j) const { return words[j / 32] >> j % 32 & 1; }
};
