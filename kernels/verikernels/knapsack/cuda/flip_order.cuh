// Chooses which items the search flips next, and bounds the undecided ones. cpu/flip_order.py explains it.
#pragma once
#include "ranking.cuh"

// `length` equal copies, from the entry `first` on, and the changes that flipping them makes.
struct Piece {
  int64 first, length;
  int64 profit, weight, items;
};

// What some copies add to the sums over the undecided items.
struct Share {
  int64 weight, profit;
  Wide gain;

  PORTABLE Share operator+(Share b) const { return {weight + b.weight, profit + b.profit, gain + b.gain}; }
};

// The state of the flip order. The first warp of a block moves its edges, and only the first thread writes to it.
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

  PORTABLE Share share_of(Piece piece) const {
    return {-min(piece.weight, 0LL), max(piece.profit, 0LL), positive_part(gain_of(r.counted, piece))};
  }

  PORTABLE void leave_out(Share share) { removable_weight -= share.weight, addable_profit -= share.profit, gain = gain - share.gain; }

  PORTABLE void decide(Piece piece) {
    for (int64 j = piece.first, due = piece.length; due; j++) {
      const int64 copies = min(due, left[j]);
      left[j] -= copies, due -= copies;
    }
    leave_out(share_of(piece));
  }

  // Moves both edges of the core past the items that are decided or can now be fixed. Half of the warp looks at
  // the next 16 entries of each edge.
  __device__ __noinline__ void move_edges(int64 profit) {
    const bool adds = threadIdx.x >= 16;
    const int along = threadIdx.x % 16, sign = adds ? 1 : -1;
    __syncwarp();  // the last piece is decided
    int edge = adds ? into : out;
    Share own{};
    bool has_fixed = false;
    for (bool goes_on = true; __any_sync(WHOLE_WARP, goes_on);) {
      const int j = edge + sign * along;
      const bool is_inside = goes_on && j >= 0 && j < r.n;
      const int64 copies = is_inside ? left[j] : 0;
      const unsigned stops = __ballot_sync(WHOLE_WARP, !is_inside || (copies && !cannot_beat(profit, flip(j, 1))));
      const int passed = __ffs(stops >> 16 * adds | 1 << 16) - 1;
      if (along < passed && copies) own = own + share_of(flip(j, copies)), left[j] = 0, has_fixed = true;
      edge += sign * passed, goes_on = passed == 16;
    }
    has_fixed = __any_sync(WHOLE_WARP, has_fixed);
    for (int apart = 16; has_fixed && apart; apart /= 2) {
      const auto other = [&](auto word) { return __shfl_xor_sync(WHOLE_WARP, word, apart); };
      own = own + Share{other(own.weight), other(own.profit), {other(own.gain.low), other(own.gain.high)}};
    }
    const int last = __shfl_sync(WHOLE_WARP, edge, 16);
    __syncwarp();  // the old edges have been read
    if (threadIdx.x == 0) out = edge, into = last, leave_out(own);
    __syncwarp();  // the new ones are written
  }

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

  // Gives the first thread the next piece that could lead to a higher profit. Its length is 0 if there is none.
  __device__ __forceinline__ Piece next_piece(int64 profit) {
    Piece piece{};
    for (bool is_found = false;;) {
      move_edges(profit);
      if (is_found) return piece;
      if (out < 0 && into == r.n) return {};
      if (threadIdx.x == 0) {
        while (by_weight && !left[by_weight[heavy]]) heavy++;
        decide(piece = piece_like(by_weight ? int(by_weight[heavy]) : nearer_edge()));
        is_found = !cannot_beat(profit, piece);
      }
      is_found = __any_sync(WHOLE_WARP, is_found);
    }
  }
};
