// Chooses which items the search flips next, and bounds the undecided ones. cpu/flip_order.py explains it.
#pragma once
#include "ranking.cuh"

// `length` equal copies, from the entry `first` on, and the changes that flipping them makes.
struct Piece {
  int64 first, length;
  int64 profit, weight, items;
};

// The state of the flip order, which only one thread uses.
struct Undecided {
  Ranking r;
  const int64 *by_weight;  // the items from the heaviest down, or null for the order outwards
  int64 *left;             // each entry's copies that are neither flipped nor fixed
  int out, into, heavy;
  int64 removable_weight, addable_profit;
  Wide gain;

  PORTABLE Piece flip(int first, int64 count) const {
    const int64 items = first >= r.n_greedy ? count : -count;
    return {first, count, items * r.items[first].profit, items * r.items[first].weight, items};
  }

  static PORTABLE Wide gain_of(const Bound &bound, Piece piece) { return bound.reduced(piece.profit, piece.weight, piece.items); }

  PORTABLE bool cannot_beat(int64 profit, Piece piece) const {
    const auto rules_out = [&](const Bound &bound) {
      return bound.total + gain_of(bound, piece) < times(profit + r.divisor, bound.denominator);
    };
    return rules_out(r.plain) || (profit >= r.counted.valid_from && rules_out(r.counted));
  }

  PORTABLE void leave_out(Piece piece) {
    removable_weight += min(piece.weight, 0LL), addable_profit -= max(piece.profit, 0LL);
    gain = gain - positive_part(gain_of(r.counted, piece));
  }

  PORTABLE void decide(Piece piece) {
    for (int64 j = piece.first, due = piece.length; due; j++) {
      const int64 copies = min(due, left[j]);
      left[j] -= copies, due -= copies;
    }
    leave_out(piece);
  }

  // Moves both edges of the core past the items that are decided or can now be fixed.
  PORTABLE int moved(int j, int sign, int64 profit) {
    for (; j >= 0 && j < r.n; j += sign) {
      const int64 copies = left[j];
      if (!copies) continue;
      Piece piece = flip(j, 1);
      if (!cannot_beat(profit, piece)) break;
      if (copies > 1) piece = flip(j, copies);
      left[j] = 0;
      leave_out(piece);
    }
    return j;
  }

  __device__ __noinline__ void move_edges(int64 profit) { out = moved(out, -1, profit), into = moved(into, 1, profit); }

  PORTABLE int nearer_edge() const {
    if (out < 0 || into == r.n) return out < 0 ? into : out;
    const double removal = rounded(gain_of(r.plain, flip(out, 1))) * double(r.items[into].weight);
    const double addition = rounded(gain_of(r.plain, flip(into, 1))) * double(r.items[out].weight);
    return removal > addition || (removal == addition && out + into >= 2 * r.n_greedy) ? out : into;
  }

  PORTABLE Piece piece_like(int j) const {
    const auto equal = [&](int i) { return r.items[i].profit == r.items[j].profit && r.items[i].weight == r.items[j].weight; };
    const int low = j >= r.n_greedy ? r.n_greedy : 0, high = j >= r.n_greedy ? r.n : r.n_greedy;
    int start = j;
    while (start > low && equal(start - 1)) start--;
    int first = start;
    int64 decided = 0;
    while (!left[first]) decided += r.copies(first++);
    int64 length = left[first];
    decided += r.copies(first) - length;
    for (int end = first + 1; length <= decided && end < high && equal(end); end++) length += left[end];
    return flip(first, min(length, decided + 1));
  }

  // Returns the next piece that could lead to a higher profit. Its length is 0 if there is none.
  PORTABLE Piece next_piece(int64 profit) {
    while (true) {
      move_edges(profit);
      if (out < 0 && into == r.n) return {};
      while (by_weight && !left[by_weight[heavy]]) heavy++;
      const Piece piece = piece_like(by_weight ? int(by_weight[heavy]) : nearer_edge());
      decide(piece);
      if (cannot_beat(profit, piece)) continue;
      move_edges(profit);
      return piece;
    }
  }
};
