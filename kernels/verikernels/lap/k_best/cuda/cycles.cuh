// One warp's search for the cheapest change of a row. It makes the choices of `_shortest_cycle` in cpu/search.py.
#pragma once
#include "../../../_runtime/headers/warps.cuh"
#include "graph.cuh"

// Doubles without a sign are ordered as their bits are.
PORTABLE uint64 ordered(double x) { return __double_as_longlong(x); }
PORTABLE double warp_least(double x) { return __longlong_as_double(warp_min(ordered(x))); }
PORTABLE int first_lane(bool holds) { return __ffs(__ballot_sync(WHOLE_WARP, holds)) - 1; }

struct CycleSearch {
  const int *column;
  const double *slack;
  const int2 *span;
  const double *potential, *price;
  const int *owner;
  double *distance;
  int *seen;
  int hub;
  // What is asked. The bars and the two arrays for the path are optional.
  int start, lowest;
  double limit, closing;
  const bool *is_barred = nullptr;
  int *came_by = nullptr, *came_from = nullptr;
  int n_seen = 0, n_settled = 0;

  // Follows up to 32 edges of x, a lane each. Returns the cost of the cycle that one of them closes, or INF.
  PORTABLE double relax(int x, double base, int edge, int last) {
    const int lane = threadIdx.x % 32;
    int y = FIXED;
    double offer = INF;
    if (edge < last) {
      const int j = column[edge];
      y = x == start && is_barred && is_barred[j] ? FIXED : owner[j];
      offer = fmax(base + potential[x] + slack[edge] - price[j], base);
    }
    const bool is_open = offer < limit && y >= lowest && y != x, closes = is_open && y == start;
    const double known = is_open ? distance[y] : 0;
    bool improves = is_open && !closes && offer < known && offer + closing < limit, is_new = improves && known == INF;
    // The hub is the only node to which several edges can lead.
    const unsigned to_hub = __ballot_sync(WHOLE_WARP, improves && y == hub);
    if (to_hub & (to_hub - 1)) {
      const double own = to_hub >> lane & 1 ? offer : INF;
      const int winner = first_lane(own == warp_least(own));
      if (y == hub) improves = lane == winner, is_new &= lane == __ffs(to_hub) - 1;
    }
    const unsigned fresh = __ballot_sync(WHOLE_WARP, is_new), closers = __ballot_sync(WHOLE_WARP, closes);
    __syncwarp();  // the old distances have been read
    if (is_new) seen[n_seen + __popc(fresh & ((1u << lane) - 1))] = y;
    if (improves) distance[y] = offer;
    if (came_by && (improves || closes)) came_by[y] = edge, came_from[y] = x;
    n_seen += __popc(fresh);
    __syncwarp();  // the new ones are written
    return closers ? __shfl_sync(WHOLE_WARP, offer, __ffs(closers) - 1) : INF;
  }

  // Settles the first of the nearest open places, and moves `base` to its distance. Returns it, or FIXED.
  PORTABLE int settle(double &base) {
    const int lane = threadIdx.x % 32;
    int nearest = -1, x = FIXED;
    double least = limit - closing;
    for (int first = n_settled; first < n_seen && least > base; first += 32) {
      const int y = first + lane < n_seen ? seen[first + lane] : FIXED;
      const double own = y == FIXED ? INF : distance[y], low = warp_least(own);
      if (low < least) {
        const int winner = first_lane(own == low);
        nearest = first + winner, least = low, x = __shfl_sync(WHOLE_WARP, y, winner);
      }
    }
    if (x == FIXED) return x;
    __syncwarp();  // the open places have been read
    if (lane == 0) seen[nearest] = seen[n_settled], seen[n_settled] = x;
    __syncwarp();  // they are in their new order
    n_settled++, base = least;
    return x;
  }

  // Returns the cycle's cost, or the limit. The distances are left for `forget`.
  PORTABLE double run() {
    double base = 0;
    for (int x = start; x != FIXED; x = settle(base)) {
      const int2 edges = span[x];
      double closed = limit;
      for (int first = edges.x; first < edges.y; first += 32)
        closed = fmin(closed, relax(x, base, first + threadIdx.x % 32, edges.y));
      limit = closed;
    }
    return limit;
  }

  PORTABLE void forget() const {
    __syncwarp();  // the distances have been read
    for (int at = threadIdx.x % 32; at < n_seen; at += 32) distance[seen[at]] = INF;
    __syncwarp();  // they are infinite again
  }
};
