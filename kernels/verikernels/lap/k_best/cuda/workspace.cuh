// What search.cu keeps for each problem. cpu/graph.py and cpu/search.py explain the names.
#pragma once
#include "../problem.cuh"

constexpr int FIXED = -1;

enum Stage { NEEDS_GRAPH, TRIES_ROWS, RANKS, DONE };

// All zero at the start. The places from `lowest` on are to be searched, and `next` is the first that no warp has.
struct Progress {
  double reach, excess, bound;
  int stage, n_positive, n_places, entry, lowest, next;
};

// In global memory. lists.cu reads the entries from it.
struct SearchWorkspace {
  // The graph. Node x's edges begin at x * (cols + 1).
  Lines<int> last, column;
  Lines<double> slack;
  Lines<int> place_of;
  // By entry and place.
  Lines<int> edge;
  Lines<double> potential;
};

// An array that the launcher has put in shared memory, at the offset `length`, if `data` is null.
template <class T>
struct Near : Lines<T> {
  PORTABLE T *operator()(int64 line) const {
    extern __shared__ double shared[];
    return this->data ? Lines<T>::operator()(line) : (T *)((char *)shared + this->length);
  }
};

// The arrays that are written and read in every step, with the busiest first.
struct NearWorkspace {
  // By place: its node's first and last edge, and its potential in the entry that is loaded.
  Near<int2> span;
  Near<double> potential;
  // By column.
  Near<int> owner;
  Near<double> price;
  // Each warp has its own part of these two. The distances are infinite between searches.
  Near<double> distance;
  Near<int> seen;
  // By place. `length` holds the least cost of a cycle's last edge before a search, and the cycle's after it.
  Near<double> length, cheapest_change;
  Near<int> edge, came_by, came_from;
  // By column.
  Near<double> hub_slack;
  Near<bool> is_barred;
  // The candidates.
  Near<double> keys;
  Near<int> winners, slot_parent, slot_place;
  // By entry. `left_column` is the one that the parent has at the entry's place.
  Near<int> parent, place, left_column;
};
