// What the solver and the verifier both know of unmatched costs, and sums over a warp in a fixed order.
#pragma once
#include "batch.cuh"

constexpr int64 MUST_MATCH = FROM_PYTHON(lap.problem.limits.MUST_MATCH);
constexpr double FAR_COSTS = FROM_PYTHON(lap.problem.limits.FAR_COSTS);
constexpr double TOLERANCE = FROM_PYTHON(lap.problem.limits.TOLERANCE);

PORTABLE bool must_match(double cost) { return cost == INF; }
PORTABLE bool must_match(int64 cost) { return cost == MUST_MATCH; }
template <class W> PORTABLE double size_of(W cost) { return must_match(cost) ? INF : fabs(double(cost)); }

// Whether far_costs.py could change unmatched costs of up to `peak`, beside matched costs of up to `dearest`.
template <class W> PORTABLE bool may_be_far(double peak, double dearest) {
  return peak > (IS_WHOLE<W> ? ROOMY_INTEGER : FAR_COSTS * dearest);
}

PORTABLE double wrapping_sum(double a, double b) { return a + b; }
PORTABLE int64 wrapping_sum(int64 a, int64 b) { return uint64(a) + uint64(b); }

template <class W> __device__ W sum_of_warp(W x) {
  for (int apart = 16; apart; apart /= 2) x = wrapping_sum(x, __shfl_xor_sync(WHOLE_WARP, x, apart));
  return x;
}

template <class W> __device__ W most_of_warp(W x) {
  for (int apart = 16; apart; apart /= 2) x = most(x, __shfl_xor_sync(WHOLE_WARP, x, apart));
  return x;
}
