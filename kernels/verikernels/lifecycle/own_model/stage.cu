// Runs some translated stages of a user's life-cycle model. translation/machine.py describes each one's `act`, and
// schedule.py chooses the shapes.
//
// A launch is a list of phases, each of which runs one stage. Its indices fall into units, and a phase reads from an
// earlier one only within its unit. A block owns some units, and takes them through all the phases. An index belongs to
// one thread, or to a team of up to 32 threads of a warp, which share its search.
//
// Point p has row p of `given` and of `workspaces`. A workspace's first word is 0, or holds its earliest fault as a
// negative number that rises with the phase's turn. Later phases skip that point. A host compiler can build all of this
// but the kernel.
#include "../../_compiler/primitives.cuh"
#include "../../_runtime/headers/long_blocks.cuh"

constexpr int TURN_SHIFT = FROM_PYTHON(lifecycle.own_model.schedule.TURN_SHIFT);
constexpr int MOST_PHASES = FROM_PYTHON(lifecycle.own_model.schedule.MOST_PHASES);
constexpr int64 FIRST_FAULT = FROM_PYTHON(lifecycle.own_model.schedule.FIRST_FAULT);

#ifdef __CUDACC__
PORTABLE void add_to(int64 *words, int64 place, int64 amount) { atomicAdd((uint64 *)words + place, uint64(amount)); }
PORTABLE void lower_to(int64 *word, int64 value) { atomicMin(word, value); }
#else
inline void add_to(int64 *words, int64 place, int64 amount) { __atomic_fetch_add(words + place, amount, __ATOMIC_RELAXED); }
inline void lower_to(int64 *word, int64 value) {
  for (int64 seen = *word; value < seen && !__sync_bool_compare_and_swap(word, seen, value);) seen = *word;
}
#endif

// The assembly hides the sum from the compiler, which would add `count` again at each use of the pointer.
template <class Word>
PORTABLE Word *advanced(Word *words, int64 count) {
  words += count;
#ifdef __CUDACC__
  asm("" : "+l"(words));
  __builtin_assume(__isGlobal(words));
#endif
  return words;
}

// As in primitives.py. The leading 32 bits of a float are enough, and halve the instructions.
PORTABLE int64 bucket_of(float64 x, int shift, int first, int last) {
  const int own = int(as_word(x) >> 32) >> shift, bucket = (own < first ? first : own) - first;
  return unsigned(bucket < last ? bucket : last);
}

PORTABLE int trailing_zeros(unsigned n) {
#ifdef __CUDACC__
  return __ffs(n | 1u << 31) - 1;
#else
  return __builtin_ctz(n | 1u << 31);
#endif
}

// translation/narrowing.py describes these.
PORTABLE int64 as_index(int64 word) { return word; }
PORTABLE int index_quotient(unsigned a, unsigned b) { return a / b; }
PORTABLE int index_remainder(unsigned a, unsigned b) { return a % b; }

// The best that one thread has found. The best of its team goes to `place[0]`, and its index to `place[gap]`.
struct Offer {
  int64 *place = nullptr;
  float64 value = -INF;
  int64 index = -1;

  PORTABLE void store(int64 gap) const {
    if (place) place[0] = as_word(value), place[gap] = index;
  }

  // A fault, which is a NaN, comes before any value. Of equals, the lower index wins.
  PORTABLE void merge(float64 other, int64 other_index) {
    const bool is_fault = value != value, is_other_fault = other != other;
    const bool is_tie = (other == value) | (is_fault & is_other_fault);
    if (is_tie ? other_index < index : (other > value) | is_other_fault) value = other, index = other_index;
  }
};

// What a stage offers: how many at once, and the gap of each.
struct Offering {
  int count;
  int64 gap;
};

// It defines N_STAGES, MOST_OFFERS, `offering` and `act`, which both take the number of a stage. Phase k runs stage k,
// unless there is one stage and it IS_REPEATED.
#include <generated functions>

// launch.py packs these two.
struct Phase {
  int64 tables, each, team_bits, step, count;
};

struct Launch {
  int64 turn, age, now, later;
  const int64 *tables, *declared, *given;
  int64 *workspaces;
  int64 n_points, n_units, block_units, given_words, workspace_words, spare, n_phases;
  Phase phases[IS_REPEATED ? MOST_PHASES : N_STAGES];
};

// One thread's part of an index. Returns its fault's word, or 0.
PORTABLE int64 run_lane(const Launch &l, int phase, int64 point, int64 *w, int64 at, int lane, Offer *offers) {
  const Phase &p = l.phases[phase];
  const int64 turn = FIRST_FAULT + ((l.turn + phase) << TURN_SHIFT);
  if (w[0] < turn) return 0;
#ifdef __CUDACC__
  // This spares each division of an index its correction for negative numbers.
  __builtin_assume(at >= 0 && p.count > 0);
#endif
  const int64 fault = act(IS_REPEATED ? 0 : phase, l.tables + p.tables, l.declared, l.given + point * l.given_words, w,
                          offers, lane, 1 << p.team_bits, at, l.age, l.now, l.later, l.spare, p.step, p.count);
  return fault ? turn + fault : 0;
}

#ifdef __CUDACC__
// Leaves the best offer of each team with all its threads. The whole warp must call it.
PORTABLE void merge_in_teams(Offer &own, int team) {
  for (int distance = team >> 1; distance; distance >>= 1)
    own.merge(__shfl_xor_sync(WHOLE_WARP, own.value, distance), __shfl_xor_sync(WHOLE_WARP, own.index, distance));
}

// A block has a thread for each lane of each index of its units.
PORTABLE void run_phase(const Launch &l, int phase, int64 first_point, int64 first_unit) {
  const Offering own = offering(IS_REPEATED ? 0 : phase);
  const int each = l.phases[phase].each, team_bits = own.count ? l.phases[phase].team_bits : 0;
  const int index = threadIdx.x >> team_bits, lane = threadIdx.x - (index << team_bits);
  int64 point = first_point, at = first_unit * each + index, fault = 0;
  if (const int64 size = l.n_units * each; at >= size) {
    // The block reaches into further points. If it reaches beyond the next, a point is smaller than a block.
    const unsigned beyond = at - size, further = beyond < size ? 0 : beyond / unsigned(size);
    point += 1 + further, at = beyond - further * unsigned(size);
  }
  int64 *const w = l.workspaces + point * l.workspace_words;
  Offer offers[MOST_OFFERS + 1];
  if (index < int(l.block_units) * each && point < l.n_points) fault = run_lane(l, phase, point, w, at, lane, offers);
  const int64 own_index = offers[0].index;
#pragma unroll
  for (int slot = 0; slot < own.count; slot++) {
    merge_in_teams(offers[slot], 1 << team_bits);
    if (lane == 0) offers[slot].store(own.gap);
  }
  // Of a team's faults, only the one that a single thread would have met counts.
  if (fault && offers[0].index == own_index) lower_to(w, fault);
}

// A search waits on its own arithmetic, so it gains more from further warps than from registers beyond 64.
__global__ void __launch_bounds__(FROM_PYTHON(lifecycle.own_model.schedule.LARGEST_BLOCK), MOST_OFFERS ? 4 : 0)
    run_stages(const Launch l) {
  WATCH_BLOCK();
  // The last states come first. They tend to be the richest, with the most feasible choices and the longest searches.
  const uint64 first = (gridDim.x - 1 - blockIdx.x) * l.block_units, first_point = first / uint64(l.n_units);
#pragma unroll(IS_REPEATED ? 1 : N_STAGES)
  for (int phase = 0; phase < (IS_REPEATED ? int(l.n_phases) : N_STAGES); phase++) {
    // The earlier phase's results for this block's units must be complete.
    if (phase) __syncthreads(), leave_if_overdue();
    run_phase(l, phase, first_point, first - first_point * l.n_units);
  }
}
#endif
