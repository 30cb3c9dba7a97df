// Runs one translated stage of a user's life-cycle model. translation/machine.py describes `act`.
//
// A thread owns one index of one point. Point p has row p of `given` and of `workspaces`. A workspace's first
// word holds its earliest fault, with the launch's turn in the highest bits, and later launches skip that point.
// There are no barriers. A host compiler can build all of this but the kernel.
#include "../../_compiler/primitives.cuh"

constexpr int TURN_SHIFT = FROM_PYTHON(lifecycle.own_model.launch.TURN_SHIFT);

#ifdef __CUDACC__
PORTABLE void add_to(int64 *words, int64 place, int64 amount) { atomicAdd((uint64 *)words + place, uint64(amount)); }
PORTABLE void lower_to(int64 *word, int64 value) { atomicMin(word, value); }
#else
inline void add_to(int64 *words, int64 place, int64 amount) { __atomic_fetch_add(words + place, amount, __ATOMIC_RELAXED); }
inline void lower_to(int64 *word, int64 value) {
  for (int64 seen = *word; value < seen && !__sync_bool_compare_and_swap(word, seen, value);) seen = *word;
}
#endif

// As in primitives.py. The leading 32 bits of a float are enough, and halve the instructions.
PORTABLE int64 bucket_of(float64 x, int shift, int first, int last) {
  const int own = int(as_word(x) >> 32) >> shift, bucket = (own < first ? first : own) - first;
  return unsigned(bucket < last ? bucket : last);
}

#include <generated functions>

// The fields are those of launch.py's `Launch`.
struct Launch {
  int64 n_points, size, given_words, workspace_words, turn, age, now, later, spare, step, count;
};

PORTABLE void run_index(const int64 *tables, const int64 *given, int64 *workspaces, const Launch &l, int64 point,
                        int64 at) {
  int64 *w = workspaces + point * l.workspace_words;
  if (w[0] < l.turn << TURN_SHIFT) return;
  const int64 fault = act(tables, given + point * l.given_words, w, at, l.age, l.now, l.later, l.spare, l.step, l.count);
  if (fault) lower_to(w, (l.turn << TURN_SHIFT) + fault);
}

#ifdef __CUDACC__
__global__ void __launch_bounds__(FROM_PYTHON(lifecycle.own_model.launch.BLOCK))
    run_stage(const int64 *__restrict__ tables, const int64 *__restrict__ given, int64 *workspaces, Launch launch) {
  const int64 index = int64(blockIdx.x) * blockDim.x + threadIdx.x, point = index / launch.size;
  const int64 at = index - point * launch.size;
  // This spares each division of an index its correction for negative numbers.
  __builtin_assume(at >= 0 && launch.count > 0);
  if (point < launch.n_points) run_index(tables, given, workspaces, launch, point, at);
}
#endif
