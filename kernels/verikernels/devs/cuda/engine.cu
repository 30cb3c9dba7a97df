// The Parallel DEVS loop (Chow and Zeigler, 1994), run entirely on the device, following Trabes.
//
// Either one thread owns a run (steps.cuh), or a team does: one block, or several blocks of a cooperative launch.
// A team deals out chunks of 32 components to its warps in turn. Each chunk records its soonest time and the last
// step in which it received a message, so a warp skips 32 idle chunks with one load of each record. Receivers read
// their messages from the senders' outboxes. problem/layout.py describes the arrays.
// Limits: 2^28 components, 2^30 couplings.
#include "../../_runtime/headers/block.cuh"
#include "../../_runtime/headers/team.cuh"
#include "../../_runtime/headers/warps.cuh"
#include "steps.cuh"

constexpr int THREAD_BLOCK = FROM_PYTHON(devs.cuda.solve.THREAD_BLOCK);
constexpr int TEAM_BLOCK = FROM_PYTHON(devs.cuda.solve.TEAM_BLOCK);
constexpr int SIGNAL_WORDS = FROM_PYTHON(devs.cuda.solve.SIGNAL_WORDS);
static_assert(sizeof(Tally) == FROM_PYTHON(devs.cuda.solve.TALLY_BYTES), "the launcher sizes shared memory by this");

__global__ void __launch_bounds__(THREAD_BLOCK, 1) run_in_threads(const __grid_constant__ Runs runs, const __grid_constant__ Layout L) {
  const int64 at = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at < runs.count) run_alone(runs, L, at);
}

struct Outcome {
  uint64 soonest, changes;
};

// `signals` starts as zeros. Each run has two words for the barrier, and three Outcomes that are used in rotation.
template <bool ONE_BLOCK>
__global__ void __launch_bounds__(TEAM_BLOCK, 2)
    run_in_teams(const __grid_constant__ Runs runs, const __grid_constant__ Layout L, int blocks, uint64 *signals) {
  const int at = blockIdx.x / blocks, lane = threadIdx.x % 32, n = L[At::N_COMPONENTS], n_chunks = (n + 31) / 32;
  const int n_warps = blocks * blockDim.x / 32, warp = (blockIdx.x % blocks * blockDim.x + threadIdx.x) / 32;
  const bool leads = warp == 0 && lane == 0;
  signals += SIGNAL_WORDS * int64(at);
  Team<ONE_BLOCK> team{signals, blocks};
  extern __shared__ Tally tallies[];  // one for each thread; in registers they would spill at each transition
  Run<false> run(runs, L, at, tallies[threadIdx.x]);
  const int64 allowed_ns = run.allowed_ns();
  int64 *const soonest = &run.m[L[At::SCRATCH]], *const told = soonest + n_chunks + 1;  // told[-1] marks a message to all chunks
  bool starts = !run.m[Header::STARTED], is_busy = false;
  team.any(false);  // every thread has read the header before any writes it

  // Outputs and transitions visit the chunks in opposite orders, so each starts with what the other left in the cache.
  const auto each_chunk = [&](bool backwards, auto is_due, auto visit) {
    for (int first = warp; first < n_chunks; first += 32 * n_warps) {
      const auto chunk_of = [&](int k) { return backwards ? n_chunks - 1 - first - k * n_warps : first + k * n_warps; };
      for (unsigned due = __ballot_sync(WHOLE_WARP, first + lane * n_warps < n_chunks && is_due(chunk_of(lane))); due; due &= due - 1) {
        const int chunk = chunk_of(__ffs(due) - 1);
        if (HAS_WATCHDOG && __any_sync(WHOLE_WARP, run.m.is_overdue())) return run.fail(32 * chunk, Site::LONG_STEP);
        visit(chunk);
      }
    }
  };
  for (int turn = 0; starts || (allowed_ns > 0 && run.takes_step()); turn = (turn + 1) % 3, starts = false) {
    if (!starts) {
      each_chunk(true, [&](int chunk) { return soonest[chunk] == run.now; }, [&](int chunk) {
        const int i = 32 * chunk + lane;
        if (run.m[L[At::NEXT_TIMES] + i] == run.now) run.emit(run.group_of(i), i, !is_busy, [&](int receiver) { told[receiver >> 5] = run.step; });
      });
      if (team.any(run.failed)) break;  // all outboxes have been written
    }
    const unsigned before = run.changes();
    Outcome outcome{NEVER};
    const bool visits_all = starts || is_busy || told[-1] == run.step;
    const auto is_due = [&](int chunk) {
      const uint64 time = soonest[chunk];
      const bool due = visits_all | (time == run.now) | (told[chunk] == run.step);
      if (!due) outcome.soonest = min(outcome.soonest, time);
      return due;
    };
    each_chunk(false, is_due, [&](int chunk) {
      const int i = 32 * chunk + lane;
      const uint64 time = warp_min(uint64(i >= n ? NEVER : starts ? run.start(i) : run.change(run.group_of(i), i)));
      if (lane == 0) soonest[chunk] = time;
      outcome.soonest = min(outcome.soonest, time);
    });
    outcome.changes = run.changes() - before;
    outcome = across_block(outcome, [](Outcome a, Outcome b) { return Outcome{min(a.soonest, b.soonest), a.changes + b.changes}; });
    uint64 *const shared = signals + 2 + 2 * turn, *const next = signals + 2 + 2 * ((turn + 1) % 3);
    // Times are stored with their bits inverted, so that a zeroed word means the latest possible time.
    if (!ONE_BLOCK && threadIdx.x == 0) atomicMax(shared, ~outcome.soonest), atomicAdd(shared + 1, outcome.changes);
    if (!ONE_BLOCK && leads) next[0] = next[1] = 0;
    const bool stops = team.any(run.failed || (leads && now_ns() - run.started_ns >= allowed_ns));  // the outboxes have been read
    if (!ONE_BLOCK) outcome = {~shared[0], shared[1]};
    run.soonest = outcome.soonest, run.transitions += outcome.changes;
    // When many components change, it is faster to let all of them look for messages than to notify each receiver.
    is_busy = outcome.changes > n / 8 && !L[At::N_MARKS];
    if (stops) break;
  }
  run.report(threadIdx.x == 0, [](uint64 own) { return across_block(own, [](uint64 a, uint64 b) { return a + b; }); });
  if (leads) run.pause();
}
