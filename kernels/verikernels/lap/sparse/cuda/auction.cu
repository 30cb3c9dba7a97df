// Bertsekas's auction (1988) on a sparse problem, in rounds in which all waiting nodes bid at once.
//
// A node's word holds its price above its mate, so one atomicMax raises the price, names the winner and
// settles ties. There are two copies of the words. A round reads one and bids into the other, so it needs
// one barrier, and its outcome does not depend on timing. A bidder learns in the next round whether it won,
// and its lanes then bid again for it, or for the node that it displaced.
//
// A few lanes own a node. `tighten`, `pack` and `release` have lanes for every node; `bid` is cooperative.
#include "side.cuh"

constexpr int NODE_BITS = FROM_PYTHON(lap.sparse.sides.NODE_BITS);
constexpr int64 NOBODY = FROM_PYTHON(lap.sparse.sides.NOBODY);
constexpr int64 LARGEST_QUANTA = FROM_PYTHON(lap.sparse.sides.LARGEST_QUANTA);
constexpr int64 NO_OFFER = 0x7fffffffffffffffLL;

struct Words {
  int64 count;
  const int64 *start;
  int64 *pairs, *leave, *nodes;

  __device__ __forceinline__ void set(int node, int64 price, int64 mate) const {
    nodes[node] = nodes[count + node] = price * (NOBODY + 1) + mate;
  }
};

// Sets the duals of `own` from those of `other`. With `releases`, a node that has a better choice loses its mate.
template <class W>
__global__ void tighten(Side<W> own, Side<W> other, int width, bool releases) {
  const Lanes lanes{width};
  const int64 i = lanes.node();
  const bool active = i < own.count;
  const int mate = active ? own.mate[i] : FREE;
  W best = endless<W>(), with_slack = best, matched = best;
  if (active)
    for (int64 at = own.start[i] + lanes.own(); at < own.start[i + 1]; at += width) {
      const W c = own.cost[at], v = other.dual[own.partner[at]];
      best = min(best, c - v), with_slack = min(with_slack, c - v + slack(c, c - v, v));
      if (own.partner[at] == mate) matched = c - v;
    }
  best = lanes.least(best), with_slack = lanes.least(with_slack), matched = lanes.least(matched);
  if (!active || lanes.own()) return;
  const bool stays = mate != FREE && !(releases && matched > min(with_slack, own.leave[i]));
  own.dual[i] = stays ? matched : min(best, own.leave[i]);
  if (mate != FREE && !stays) own.mate[i] = other.mate[mate] = FREE;
}

PORTABLE int64 in_quanta(double reduced, double per_quantum) {
  return int64(rint(fmin(fmax(reduced * per_quantum, -double(LARGEST_QUANTA)), double(LARGEST_QUANTA))));
}

template <class W>
__global__ void pack(Side<W> own, Side<W> other, Words words, int width, double per_quantum) {
  const Lanes lanes{width};
  const int64 i = lanes.node();
  if (i >= own.count) return;
  for (int64 at = own.start[i] + lanes.own(); at < own.start[i + 1]; at += width) {
    const int j = own.partner[at];
    words.pairs[at] = in_quanta(own.cost[at] - (own.dual[i] + other.dual[j]), per_quantum) * (NOBODY + 1) + j;
  }
  if (lanes.own()) return;
  words.leave[i] = own.leave[i] == endless<W>() ? LARGEST_QUANTA : in_quanta(own.leave[i] - own.dual[i], per_quantum);
  words.set(i, 0, own.mate[i] & NOBODY);
}

struct Choice {
  int64 best, second;  // cost and price together, above the partner
  int64 held;          // the word of the best partner
};

// Every lane of the warp calls this, with an empty range if it has no node.
__device__ __forceinline__ Choice choose(Lanes lanes, const int64 *pairs, int64 begin, int64 end, const int64 *nodes) {
  Choice own{NO_OFFER, NO_OFFER, 0};
  for (int64 first = begin + lanes.own(); first < end; first += AT_ONCE * lanes.width) {
    int64 pair[AT_ONCE], word[AT_ONCE];
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) pair[k] = first + k * lanes.width < end ? pairs[first + k * lanes.width] : NO_OFFER;
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) word[k] = pair[k] != NO_OFFER ? __ldcg(nodes + (pair[k] & NOBODY)) : 0;
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
      const int64 offer = pair[k] + (word[k] & ~NOBODY);
      own.second = min(own.second, max(own.best, offer));
      if (offer < own.best) own.best = offer, own.held = word[k];
    }
  }
  const int64 best = lanes.least(own.best);
  return {best, lanes.least(own.best == best ? own.second : own.best), lanes.least(own.best == best ? own.held : NO_OFFER)};
}

struct alignas(16) Bid {
  int bidder, wanted, displaced, unused;  // `wanted` is FREE before the first bid
};

// Lists the nodes that wait, or whose choice is more than epsilon from their best. The latter lose their mates.
__global__ void release(Words own, Words other, Bid *bids, Progress *progress, int width, int64 epsilon) {
  const Lanes lanes{width};
  const int64 i = lanes.node();
  const bool active = i < own.count;
  // Others change only the mates in these words, and only the prices are used.
  const Choice choice = choose(lanes, own.pairs, active ? own.start[i] : 0, active ? own.start[i + 1] : 0, other.nodes);
  if (!active || lanes.own()) return;
  const int64 mate = own.nodes[i] & NOBODY, dual = -(own.nodes[i] >> NODE_BITS);
  if (dual <= (choice.best >> NODE_BITS) + epsilon && (mate != NOBODY || dual >= own.leave[i])) return;
  if (mate != NOBODY) other.set(mate, other.nodes[mate] >> NODE_BITS, NOBODY);
  bids[atomicAdd(progress->lists, 1ULL << 32) >> 32] = {int(i), FREE, FREE, 0};
}

// `bids` holds two lists. The round after the last `n_rounds` only finds out who is left over.
__global__ void __launch_bounds__(1024, 1) bid(Words own, Words other, Bid *bids, int width, int64 epsilon, int64 largest_rise,
                                               int gentle_rounds, int n_rounds, Progress *progress, int64 allowed_ns) {
  const Lanes lanes{width};
  in_rounds(progress, n_rounds + 1, allowed_ns, [&](int round, int length, uint64 *next_list) {
    const int64 *before = other.nodes + round % 2 * other.count;
    int64 *after = other.nodes + (round + 1) % 2 * other.count;
    for (int first = lanes.warps_first_item(); first < length; first += lanes.items_at_once()) {
      const int item = first + lanes.item_in_warp();
      int i = FREE;
      if (item < length) {
        const int4 last = __ldcg(reinterpret_cast<const int4 *>(bids + round % 2 * own.count + item));
        i = last.x;
        if (last.y != FREE) {
          const int64 word = __ldcg(before + last.y);
          if ((word & NOBODY) == i) {
            i = last.z;
            if (!lanes.own()) atomicMax(after + last.y, word);  // this copy has missed the last round
          }
        }
      }
      const bool active = i != FREE;
      const int64 leave = active ? own.leave[i] : 0;
      const Choice choice = choose(lanes, own.pairs, active ? own.start[i] : 0, active ? own.start[i + 1] : 0, before);
      const int64 best = choice.best >> NODE_BITS, second = choice.second >> NODE_BITS;
      const bool decides = active && !lanes.own(), leaves = leave < best + epsilon;
      const bool offers = decides && !leaves && round < n_rounds;
      const int j = choice.best & NOBODY, holder = choice.held & NOBODY;
      if (offers) {
        const int64 dual = min(min(max(second + (round < gentle_rounds ? 0 : epsilon), best + epsilon), best + largest_rise), leave);
        atomicMax(after + j, ((choice.held >> NODE_BITS) + dual - best) * (NOBODY + 1) + i);
        own.set(i, -dual, j);
      } else if (decides) {
        own.set(i, leaves ? -leave : -best, NOBODY);
        if (!leaves) atomicAdd(&progress->tally, 1);
      }
      const int place = reserve(next_list, offers);
      if (offers) bids[(round + 1) % 2 * own.count + place] = {i, j, holder == NOBODY ? FREE : holder, 0};
    }
  });
}

// Copies the nodes' words to a side whose costs are in quanta, or back.
__global__ void convert(Words words, Side<int64> side, bool to_words) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= side.count) return;
  const int64 word = words.nodes[i];
  if (to_words) words.set(i, -side.dual[i], side.mate[i] & NOBODY);
  else side.dual[i] = -(word >> NODE_BITS), side.mate[i] = (word & NOBODY) == NOBODY ? FREE : word & NOBODY;
}
