// The memory layout of a batch and its answers. The solvers and the verifier share only this and arithmetic.
#pragma once
#include "../../_runtime/headers/int128.cuh"

enum Row { FROM_PYTHON(knapsack.records.Row) };
// The last two are used only inside a launch.
enum Ending { FROM_PYTHON(knapsack.problem.limits.Ending), RUNNING, STARTS_AGAIN };

// Passed by value, and built by launch.py.
struct Batch {
  const int64 *profits, *weights;  // (count, width), padded with zeros
  const int64 *sizes, *capacities, *ceilings;
  const int64 *counts;  // (count, width), or null if there is one copy of each item
  int64 count, width;
  signed char *selected;  // (count, width)
  int64 *taken;           // (count, width), or null as `counts` is
  int64 *numbers;         // (Row, count)

  PORTABLE int64 &number(int row, int64 at) const { return numbers[row * count + at]; }
  PORTABLE int64 copies_taken(int64 place) const { return taken ? taken[place] : selected[place]; }
};
