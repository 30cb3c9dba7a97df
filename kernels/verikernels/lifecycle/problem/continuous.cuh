// The constants and arrays of the problem with continuous choices, which continuous.py states.
#pragma once
#include "household.cuh"

constexpr double NO_RETURN = FROM_PYTHON(lifecycle.problem.continuous.NO_RETURN);
constexpr double LEAST_MARGIN = FROM_PYTHON(lifecycle.problem.continuous.LEAST_MARGIN);
constexpr double LEAST_OFFSET = FROM_PYTHON(lifecycle.problem.continuous.LEAST_OFFSET);
constexpr double NEARLY_FLAT = FROM_PYTHON(lifecycle.problem.continuous.NEARLY_FLAT);
constexpr double SMALL_RISE = FROM_PYTHON(lifecycle.problem.continuous.SMALL_RISE);
constexpr double ROUNDED_RISE = FROM_PYTHON(lifecycle.problem.continuous.ROUNDED_RISE);
constexpr double MOST_SCALING = FROM_PYTHON(lifecycle.problem.continuous.MOST_SCALING);
constexpr double NEAR_LOG = FROM_PYTHON(lifecycle.problem.continuous.NEAR_LOG);
constexpr double TIE = FROM_PYTHON(lifecycle.problem.continuous.TIE);
constexpr double AT_LIMIT = FROM_PYTHON(lifecycle.problem.continuous.AT_LIMIT);
constexpr double ON_NODE = FROM_PYTHON(lifecycle.problem.continuous.ON_NODE);

// Each is (model, age, income, asset).
struct Choices {
  double *value;
  int *policy;
  double *savings, *consumption, *mpc;
};

// What an age passes to the one before it.
struct Passed {
  double *marginal;  // (model, income, asset): u'(c), or 0 on the cash floor
  double *bend;      // (model, income, asset): that times mpc / c
  double *lowest;    // (model, z): the lowest choice; infinite if there is none
};

PORTABLE double marginal_utility(double c, double sigma) {
  return sigma == 2 ? 1 / (c * c) : sigma == 1 ? 1 / c : exp(-sigma * log(c));
}

// The consumption that has this marginal utility.
PORTABLE double consumption_at(double marginal, double sigma) {
  const double c = sigma == 2 ? 1 / sqrt(marginal) : sigma == 1 ? 1 / marginal : exp(-log(marginal) / sigma);
  return c < NO_RETURN ? c : NO_RETURN;
}

// u(c), given u'(c).
PORTABLE double utility_of(double c, double marginal, double sigma) {
  return sigma == 1 ? log(c) : c * marginal * (1 / (1 - sigma));
}

PORTABLE bool affords(double cash, double lowest) { return cash - lowest > LEAST_MARGIN * fabs(lowest); }
