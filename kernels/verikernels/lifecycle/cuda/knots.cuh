// The solver's continuation for one (age, z): the knots that problem/continuous.py defines, and the candidates
// that they offer. cpu/knots.py and cpu/endogenous_grid.py have the same arithmetic.
//
// A candidate is named by its piece: j for the cell above knot j, first - 1 for savings below the first knot
// or at it, and `last` for savings at the top of the grid.
#pragma once
#include "../problem/continuous.cuh"

struct Candidate {
  double value, savings, consumption, mpc, marginal;
  int piece;
};

struct Knots {
  double *assets, *worth, *marginal, *spent, *utility, *cash;  // a', W, W', C, u(C) and a' + C
  double *node_mpc;                                            // set only before a floor
  double sigma, floor_ahead, lowest;
  int first, last;

  PORTABLE void set_marginal(int j, double slope) const {
    const double c = consumption_at(slope, sigma);
    marginal[j] = slope, spent[j] = c, utility[j] = utility_of(c, slope, sigma);
  }

  PORTABLE bool needs_series(double left, double right) const {
    return left >= NO_RETURN || right >= NO_RETURN || (1 + sigma) * fabs(right - left) < NEARLY_FLAT * left;
  }

  // The integral of W' over the cell above knot j.
  PORTABLE double integral(int j) const {
    const double width = assets[j + 1] - assets[j];
    if (needs_series(spent[j], spent[j + 1])) return (marginal[j] + marginal[j + 1]) / 2 * width;
    double rise = utility[j + 1] - utility[j];
    if (sigma != 1 && fabs(1 - sigma) < NEAR_LOG) rise = utility[j] * expm1((1 - sigma) * log(spent[j + 1] / spent[j]));
    return rise / (spent[j + 1] - spent[j]) * width;
  }

  // The factor that makes W' at knot j agree with the rise of W, where `expected` is its two cells' integral.
  PORTABLE double scaling(int j, double expected, double strength) const {
    const double doubt = (SMALL_RISE * spent[j] * marginal[j] + ROUNDED_RISE * fabs(worth[j])) / expected;
    const double excess = ((worth[j + 1] - worth[j - 1]) / expected - 1) / (1 + doubt * doubt);
    return expected > 0 ? 1 + strength * fmin(fmax(excess, -MOST_SCALING), MOST_SCALING) : 1;
  }

  PORTABLE Candidate candidate(int j, double m) const {
    Candidate found;
    found.piece = j;
    double gap = 0, left = 0, right = 0, width = 0;
    if (j < first) {
      gap = assets[first] - lowest;
      const double whole = spent[first] + gap;
      found.mpc = spent[first] / whole, found.consumption = (m - lowest) * found.mpc;
      found.savings = gap > 0 ? fmin(lowest + (m - lowest) * (gap / whole), assets[first]) : lowest;
    } else if (j == last) {
      found.savings = assets[j], found.consumption = m - assets[j], found.mpc = 1;
    } else {
      left = spent[j], right = spent[j + 1], width = assets[j + 1] - assets[j];
      // A fall of C by rounding alone must not make the propensity negative.
      const double rise = right < left && right - left > -TIE * left ? 0 : right - left;
      const double extra = m - cash[j], reciprocal = 1 / (width + rise);
      found.mpc = fmin(rise * reciprocal, 1.0), found.consumption = left + extra * found.mpc;
      found.savings = fmin(assets[j] + extra * (width * reciprocal), assets[j + 1]);
      if (floor_ahead > 0)
        found.mpc = (1 - floor_ahead) * found.mpc + floor_ahead * ((node_mpc[j + (j == first)] + node_mpc[j + 1]) / 2);
    }
    found.marginal = marginal_utility(found.consumption, sigma);
    const double u = utility_of(found.consumption, found.marginal, sigma);
    double later;
    if (j < first) {
      later = worth[first] - (gap > 0 ? gap / spent[first] * (utility[first] - u) : 0);
    } else if (j == last) {
      later = worth[j];
    } else if (needs_series(left, right)) {
      const double share = width > 0 ? (found.savings - assets[j]) / width : 0;
      const double bend = left >= NO_RETURN || right >= NO_RETURN ? 0 : sigma * (right - left) / (2 * left);
      later = worth[j] + share * (1 + bend * (1 - share)) * (worth[j + 1] - worth[j]);
    } else {
      later = worth[j + 1] + (worth[j + 1] - worth[j]) / (utility[j + 1] - utility[j]) * (u - utility[j + 1]);
    }
    found.value = u + later;
    return found;
  }

  // The best candidate for cash m. The runs of knots over which `cash` rises are turns[0] ... turns[1], and so on.
  PORTABLE Candidate best(double m, const int *turns, int n_turns) const {
    Candidate best{-INF, lowest, 0, 0, 0, -2};
    // The loop also visits the two ends, so that threads evaluate their candidates together, whatever the kind.
    for (int run = -2; run <= n_turns; run += 2) {
      leave_if_overdue();
      if (run < 0 && !(m < cash[first])) run = 0;
      if (run >= 0)
        while (run < n_turns && !(cash[turns[run]] <= m && m < cash[turns[run + 1]])) leave_if_overdue(run += 2, 2);
      if (run == n_turns && !(m >= cash[last])) break;
      int piece = run < 0 ? first - 1 : last;
      if (run >= 0 && run < n_turns) {
        piece = turns[run];
        for (int end = turns[run + 1]; end - piece > 1;) {
          const int middle = (piece + end) / 2;
          if (cash[middle] <= m) piece = middle;
          else end = middle;
        }
      }
      const Candidate found = candidate(piece, m);
      if (best.piece == -2 || found.value > best.value) best = found;
    }
    return best;
  }
};
