// The statement of one model: its budget and its utility. Solver and verifier share this and no search.
#pragma once
#include "../../_runtime/headers/long_blocks.cuh"

struct Household {
  double sigma, beta, gross_return, a_min, a_span;
  double cash_floor;  // -inf if there is none
  double bequest_shift;
  double initial_assets;
  double birth_share;  // of newborns at birth_asset + 1; the rest are at birth_asset
  int birth_asset;
  int grid;     // its row in unit_grids
  int64 chain;  // its row in stationary
};

struct Age {
  double pension, wage;   // income is pension + wage * level
  double survival;        // to the next age
  double bequest_weight;  // times the chance of dying now
  double alive;           // the share of a cohort that reaches this age
  double limit;           // the lowest assets allowed
  double floor_ahead;     // 0 if the cash floor binds at no later age, and 1 if it clearly does
  int first_choice;       // the lowest grid point allowed; n_assets if none is
  int levels, transition;  // its rows in those tables
  int unused;
};

// The tables of discretise.py.
struct Batch {
  const Household *households;
  const Age *ages;
  const double *unit_grids, *levels, *transition, *stationary;
  int n_ages, n_persistent, n_income, n_assets;

  PORTABLE const double *unit_grid(const Household &h) const { return unit_grids + int64(h.grid) * n_assets; }
  PORTABLE double income(const Age &age, int k) const {
    return age.pension + age.wage * levels[int64(age.levels) * n_income + k];
  }
  // (z today, income tomorrow)
  PORTABLE const double *chances(const Age &age) const {
    return transition + int64(age.transition) * n_persistent * n_income;
  }
};

PORTABLE double assets(const Household &h, double unit) { return h.a_min + h.a_span * unit; }

PORTABLE double own_means(const Household &h, double a, double income) { return h.gross_return * a + income; }

PORTABLE double cash_on_hand(const Household &h, double a, double income) {
  const double own = own_means(h, a, income);
  return own < h.cash_floor ? h.cash_floor : own;
}

// u(c) for c > 0, in forms of rising cost.
struct Linear {
  PORTABLE double operator()(double c) const { return c; }
};

struct Reciprocal {
  PORTABLE double operator()(double c) const { return -(1.0 / c); }
};

struct WholePower {
  int factors;
  PORTABLE double operator()(double c) const {
    double power = c;
    for (int k = 1; k < factors; k++) power *= c;
    return -(1.0 / (factors * power));
  }
};

struct Logarithm {
  PORTABLE double operator()(double c) const { return log(c); }
};

struct AnyPower {
  double exponent, reciprocal;
  PORTABLE double operator()(double c) const { return exp(exponent * log(c)) * reciprocal; }
};

// Calls work(u) with the cheapest form of u, so that the choice stays outside work's loops.
template <class Work>
PORTABLE void with_utility(double sigma, Work work) {
  if (sigma == 2) work(Reciprocal{});
  else if (sigma == 0) work(Linear{});
  else if (sigma == 1) work(Logarithm{});
  else if (sigma > 2 && sigma <= 17 && sigma == floor(sigma)) work(WholePower{int(sigma) - 1});
  else work(AnyPower{1 - sigma, 1 / (1 - sigma)});
}

// The utility of leaving assets a. Unlike consumption, a bequest may be nothing.
template <class Utility>
PORTABLE double bequest_utility(const Household &h, double a, Utility utility) {
  const double left = a + h.bequest_shift;
  return left > 0 ? utility(left) : left == 0 && h.sigma < 1 ? 0 : -INF;
}
