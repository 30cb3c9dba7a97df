// An instance's ranked items and upper bounds, which are found before any search. cpu/bounds.py explains
// them.
#pragma once
#include "../problem/reductions.cuh"
#include "../problem/batch.cuh"

constexpr int64 NEVER = 0x7fffffffffffffffLL;

struct Item {
  int64 profit, weight, index;
};

// λ, μ and the bound, each times `denominator`. It bounds the sets that beat a profit of `valid_from` or more.
struct Bound {
  int64 lam, mu, denominator, k;
  Wide total;
  int64 valid_from;

  PORTABLE Wide reduced(int64 profit, int64 weight, int64 count) const {
    return times(profit, denominator) - times(weight, lam) - times(count, mu);
  }
};

// An item of which the greedy set takes only some copies has two entries, one on each side of the break.
struct Ranking {
  Item *items;    // the n that fit and have a profit, by falling efficiency, then rising weight, then index
  int64 *counts;  // each entry's copies, or null for one of each
  int64 n, n_greedy, capacity, divisor;
  Sums greedy;
  Bound plain, counted;

  PORTABLE int64 copies(int j) const { return counts ? counts[j] : 1; }
  PORTABLE int64 upper_bound(const Bound &bound) const { return quotient(bound.total, bound.denominator) / divisor * divisor; }
};

// What `rank` leaves for the search, and for the answer.
struct Ranked {
  Ranking core;          // after the reductions of reduction.cuh
  Bound plain, counted;  // of the given items. `counted` is never valid if it rests on another bound
  const int *members;    // the given items in their ranked order, or null if no pack was opened
  int64 n_members, held;
};
static_assert(sizeof(Item) == 24 && sizeof(Ranked) == 320, "as in solve.py");
