// The queue of search.cu, as in cpu/search.py. One thread at a time changes it.
#pragma once
#include "../../../_runtime/headers/common.cuh"

enum Tree { CHEAPEST, DEAREST };

// The k cheapest assignments that are known, with two tournament trees over their slots.
struct Candidates {
  int k;
  int *parent, *place, *winners;
  double *keys;

  PORTABLE double key(Tree tree) const { return keys[2 * k * tree + 1]; }
  PORTABLE int winner(Tree tree) const { return winners[2 * k * tree + 1]; }

  PORTABLE void set_keys(int slot, double in_cheapest, double in_dearest) const {
    double own[2] = {in_cheapest, in_dearest};
    int slots[2] = {slot, slot};
    for (int node = k + slot; node; node >>= 1)
#pragma unroll
      for (int tree = 0; tree < 2; tree++) {
        const int at = 2 * k * tree + node;
        const double other = node > 1 ? keys[at ^ 1] : INF;
        const int other_slot = node > 1 ? winners[at ^ 1] : 0;
        keys[at] = own[tree], winners[at] = slots[tree];
        if (other < own[tree]) own[tree] = other, slots[tree] = other_slot;
      }
  }

  // All threads call this.
  PORTABLE void empty(double reach) const {
    for (int node = 1 + threadIdx.x; node < 2 * k; node += blockDim.x) {
      int leaf = node;
      while (leaf < k) leaf *= 2;
      keys[node] = INF, keys[2 * k + node] = -reach, winners[node] = winners[2 * k + node] = leaf - k;
    }
  }
};
