// The statement of one model: its budget and its utility. Solver and verifier share this and no search.
#pragma once
#include "../common.cuh"

struct Household {
  double sigma, beta, gross_return, w, a_min, a_span;
  double birth_share;  // of newborns at birth_asset + 1; the rest are at birth_asset
  int birth_asset;
  int first_solvent;  // the first grid point that is no debt: the last age's lowest choice
  int64 chain;        // its row in the income tables
};

PORTABLE double assets(const Household &h, double unit) { return h.a_min + h.a_span * unit; }

PORTABLE double cash_on_hand(const Household &h, double a, double level) {
  return h.gross_return * a + h.w * level;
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
