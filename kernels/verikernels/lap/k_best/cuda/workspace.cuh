// What search.cu keeps for each problem, and lists.cu reads. cpu/graph.py and cpu/search.py explain the names.
#pragma once
#include "../problem.cuh"

constexpr int FIXED = -1;

enum Stage { NEEDS_GRAPH, TRIES_ROWS, RANKS, DONE };

// All zero at the start.
struct Progress {
  double reach, excess;
  int stage, n_positive, n_tried, n_places, entry;
};

struct SearchWorkspace {
  // The graph. Node x's edges begin at x * (cols + 1).
  Lines<int> last, column;
  Lines<double> slack, hub_slack;
  // The places, and the entry that is loaded.
  Lines<int> row_at, place_of, owner;
  Lines<double> price, cheapest_change, closing;
  Lines<bool> is_barred;
  // Each thread has its own part of these two. The distances are infinite between searches.
  Lines<double> distance;
  Lines<int> seen;
  Lines<int> came_by, came_from;
  // The entries.
  Lines<int> edge, parent, place;
  Lines<double> potential;
  // The candidates.
  Lines<int> slot_parent, slot_place, winners;
  Lines<double> keys;
};
