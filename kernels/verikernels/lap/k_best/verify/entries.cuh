// What the verifier's kernels keep for each problem. cpu.py and missing.py explain the names.
#pragma once
#include "../problem.cuh"

struct Findings {
  // By entry. The excess is infinite if the entry is no allowed matching, or is mispriced.
  Lines<double> excess, objective, pair_size, missed, miss_size;
  Lines<unsigned> used;
  Lines<int> branch_level, first_branch, next_branch;
  // By row, or by level.
  Lines<int> first_change, row_at, n_options;
  // Level x's options begin at x * (cols + 1).
  Lines<int> option;
  Lines<double> option_slack;
  Lines<double> bound, toll;
};

struct Certificate {
  Lines<signed char> verdict;
  Lines<double> gap;
};

// A problem with its list.
struct Case : Problem {
  const int *assignment;
  int64 n_found;

  PORTABLE Case(const Padded &padded, const Lists &lists, int64 at)
      : Problem(padded, lists, at), assignment(lists.assignment(at)), n_found(*lists.n_found(at)) {}

  PORTABLE int column(int64 entry, int i) const { return assignment[entry * height + i]; }
  // Column -1 is staying unmatched.
  PORTABLE double raw_slack(int i, int j) const { return j < 0 ? row_miss[i] - u[i] : cost(i, j) - u[i] - v[j]; }
  PORTABLE double slack(int i, int j) const { return fmax(raw_slack(i, j), 0.0); }
  PORTABLE double free_slack(int j) const { return j < 0 ? 0 : fmax(col_miss[j] - v[j], 0.0); }
};
