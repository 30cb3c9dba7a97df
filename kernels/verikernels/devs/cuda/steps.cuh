// What a step does to one component, and the whole loop for one thread. cpu/solve.py takes the same steps.
// A host compiler builds this too, so that the translation is tested without a GPU.
#pragma once
#include "primitives.cuh"

// The arguments of a launch. solve.py builds this struct, and passes it by value.
struct Runs {
  int64 *memory;
  int64 count, words;
  const int64 *constants;
  int64 constant_words;
  const int64 *tables;
  const int *graph;
  int64 horizon, most_steps, most_at_once, most_ns, slice_ns;
  int64 step_ns;  // the longest step that a watchdog allows
};

#ifdef __CUDACC__
PORTABLE int64 add_to(int64 &word, int64 n) { return atomicAdd(reinterpret_cast<uint64 *>(&word), uint64(n)); }
PORTABLE void raise_to(int64 &word, int64 n) { atomicMax(&word, n); }
PORTABLE int lowest_bit(uint64 bits) { return __ffsll(bits) - 1; }
PORTABLE void meet() { __syncwarp(); }
// Written in C++, this becomes a product of 64-bit numbers.
PORTABLE uint64 wide_product(unsigned a, unsigned b) {
  uint64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}
PORTABLE bool anyone(bool flag) { return __syncthreads_or(flag); }
#else
PORTABLE int64 add_to(int64 &word, int64 n) { return (word = uint64(word) + n) - uint64(n); }
PORTABLE void raise_to(int64 &word, int64 n) { word = n > word ? n : word; }
PORTABLE int lowest_bit(uint64 bits) { return __builtin_ctzll(bits); }
PORTABLE void meet() {}
PORTABLE uint64 wide_product(unsigned a, unsigned b) { return uint64(a) * b; }
PORTABLE bool anyone(bool flag) { return flag; }
PORTABLE int64 now_ns() { return 0; }
#endif

// One run's memory. If each thread owns a run, the runs are interleaved, so that a warp's accesses coalesce.
template <bool INTERLEAVED>
struct Words {
  int64 *first;
  int64 stride;
  int64 step_ends_ns;

  // A step cannot pause, so under a watchdog each of its loops asks this, and the run fails if it is true.
  PORTABLE bool is_overdue(int64 iteration = 0) const { return HAS_WATCHDOG && iteration % 32 == 0 && now_ns() > step_ends_ns; }

  // Interleaved runs have under 2^32 words in all, so a place is computed in 32 bits, with half the instructions.
  PORTABLE int64 &operator[](int64 place) const {
    if (!INTERLEAVED) return first[place];
    return *reinterpret_cast<int64 *>(reinterpret_cast<char *>(first) + wide_product(place, 8 * stride));
  }

  // Adds to a word that the run's other threads, if it has any, may add to as well. Returns the old value.
  PORTABLE int64 add(int64 place, int64 n) const { return INTERLEAVED ? ((*this)[place] += n) - n : add_to((*this)[place], n); }
};

// One thread's counts during one launch.
struct Tally {
  unsigned internal, external, confluent, unrouted, undelivered, unchanged;
  uint64 messages, digest, sent;
};

// The state of a run. Every thread of the run has its own copy, and all of them take the same decisions.
template <bool INTERLEAVED>
struct Run {
  const Runs &runs;
  const Layout &L;
  Words<INTERLEAVED> m;
  const Constants c;
  const Graph g;
  int64 now, soonest, step, at_once, transitions, started_ns;
  const bool in_prefix;
  bool failed;
  Tally &tally;

  PORTABLE Run(const Runs &runs, const Layout &L, int64 at, Tally &tally)
      : runs(runs), L(L), m{runs.memory + (INTERLEAVED ? at : at * runs.words), runs.count},
        c{runs.constants + m[Header::VARIANT] * runs.constant_words}, g{runs.graph}, now(m[Header::CLOCK]),
        soonest(m[Header::SOONEST]), step(m[Header::N_STEPS]), at_once(m[Header::N_AT_ONCE]),
        transitions(m[Header::N_TRANSITIONS]), started_ns(now_ns()), in_prefix(transitions < PREFIX_TRANSITIONS),
        failed(m[Header::FAULT] != 0), tally(tally = {}) {
    if (HAS_WATCHDOG) m.step_ends_ns = started_ns + runs.step_ns;
  }

  // Begins the next step, if there is one. A launch stops at the end of the prefix, so that `report` can record its digest.
  PORTABLE bool takes_step() {
    if (failed || soonest >= runs.horizon || step >= runs.most_steps || (in_prefix && transitions >= PREFIX_TRANSITIONS)) return false;
    if (MAY_END && m[Header::IS_ENDED]) return false;
    at_once = soonest == now ? at_once + 1 : 1, now = soonest, step++;
    if (HAS_WATCHDOG) m.step_ends_ns = now_ns() + runs.step_ns;
    return true;
  }

  PORTABLE int64 allowed_ns() const {
    const int64 left = runs.most_ns - m[Header::SPENT_NS];
    return left < runs.slice_ns ? left : runs.slice_ns;
  }

  PORTABLE int group_of(int i) const {
    int group = 0;
#pragma unroll
    for (int other = 1; other < N_CLASSES; other++) group += i >= L.of(other, Of::FIRST);
    return group;
  }

  PORTABLE void fail(int i, int64 site) { failed = true, raise_to(m[Header::FAULT], (MOST_COMPONENTS - i) << SITE_BITS | site); }

  // Adds a row to the trace. Returns the index of its first word, or 0 if there is no room.
  PORTABLE int64 note(int i, int kind) const {
    const int64 event = m[Header::N_EVENTS] < L[At::TRACE_ROWS] ? add_to(m[Header::N_EVENTS], 1) : L[At::TRACE_ROWS];
    if (event >= L[At::TRACE_ROWS]) return 0;
    const int64 row = L[At::TRACE] + event * (N_EVENT_WORDS + L[At::N_LEAVES]);
    m[row + Event::STEP] = step, m[row + Event::TIME] = now, m[row + Event::COMPONENT] = i, m[row + Event::KIND] = kind;
    return row;
  }

  // Runs a component's output. If `tells`, it calls `tell` with each receiver. For a large broadcast it calls tell(-1)
  // instead, unless the model has wide rows, whose marks must be set for each receiver.
  template <class Tell>
  PORTABLE void emit(int group, int i, bool tells, Tell tell) {
    if (at_once > runs.most_at_once) return fail(i, Site::ZERO_TIME_LOOP);
    const int k = i - L.of(group, Of::FIRST), n_ports = L.of(group, Of::N_OUTPUTS);
    int64 used[2] = {0, n_ports};
    if (const int64 site = act<Phase::EMIT>(group, m, c, {runs.tables}, g, L, k, as_float(now), step, 0, 0, 0, used)) return fail(i, site);
    tally.unchanged++;
#pragma unroll 1
    for (int port = used[0]; port < int(used[1]); port++) {
      if (m.is_overdue(port + 1)) return fail(i, Site::LONG_STEP);
      const int outbox = L.of(group, Of::FIRST_OUTBOX) + k * n_ports + port;
      const int first = g[L[At::FIRST_TARGET] + outbox], end = g[L[At::FIRST_TARGET] + outbox + 1];
      const int64 count = m[L[At::STAMPS] + outbox] - (step << COUNT_BITS);
      if (count <= 0) continue;
      tally.undelivered += unsigned(count) * (end - first), tally.unrouted += first == end ? count : 0;
      if (L[At::TRACE_ROWS]) tally.sent += count;
      const bool broadcasts = end - first > 256 + L[At::N_COMPONENTS] / 1024 && !L[At::N_MARKS];
      if (broadcasts) tell(-1);
      for (int target = first; tells && !broadcasts && target < end; target++) {
        if (m.is_overdue(target + 1)) return fail(i, Site::LONG_STEP);
        tell(g[L[At::TARGETS] + target]);
        const int coupling = L[At::N_MARKS] ? g[L[At::WIDE_COUPLINGS] + target] : -1;
        for (int level = 0; coupling >= 0 && level < 3; level++) m[L[At::MARKS] + level * L[At::N_MARKS] + (coupling >> (5 * level + 5))] = step;
      }
#pragma unroll 1
      for (int64 j = 0, row; L[At::TRACE_ROWS] && j < count && (row = note(i, Kind::OUTPUT)); j++) {
        const int64 slot = j ? g[L[At::MORE_SLOTS] + outbox] + j : outbox;
        m[row + Event::PORT] = port;
#pragma unroll 1
        for (int leaf = 0; leaf < L[At::N_LEAVES]; leaf++) m[row + N_EVENT_WORDS + leaf] = m[L[At::MESSAGES] + leaf * L[At::N_SLOTS] + slot];
      }
    }
  }

  // Returns -1 if the step is overdue.
  PORTABLE int64 count_messages(int group, int k) const {
    const int n_ports = L.of(group, Of::N_INPUTS);
    const auto count_of = [&](int coupling) {
      const int64 count = m[L[At::STAMPS] + g[L[At::SOURCES] + coupling]] - (step << COUNT_BITS);
      return count > 0 ? count : 0;
    };
    int64 total = 0;
#pragma unroll 1
    for (int port = 0; port < n_ports; port++) {
      if (m.is_overdue(port + 1)) return -1;
      const int64 row = L[At::FIRST_COUPLING] + L.of(group, Of::FIRST_ROW) + k * n_ports + port;
      const int first = g[row], end = g[row + 1];
      if (end - first > WIDE_ROW) {
        for (int64 coupling = first, n = 1; (coupling = next_marked(m, L, coupling, end, step)) < end; coupling++, n++) {
          if (m.is_overdue(n)) return -1;
          total += count_of(coupling);
        }
      } else {
#pragma unroll 3
        for (int coupling = first; coupling < end; coupling++) total += count_of(coupling);
      }
    }
    return total;
  }

  // Returns the component's next time.
  PORTABLE int64 schedule(int i, int64 site, int64 advance) {
    if (site || !(as_float(advance) >= 0)) fail(i, site ? site : Site::BAD_ADVANCE);
    m[L[At::LAST_TIMES] + i] = now;
    return m[L[At::NEXT_TIMES] + i] = as_word(as_float(now) + as_float(advance));
  }

  PORTABLE int64 start(int i) {
    const int group = group_of(i);
    int64 out[2] = {};
    const int64 site = act<Phase::START>(group, m, c, {runs.tables}, g, L, i - L.of(group, Of::FIRST), 0, 0, 0, 0, 0, out);
    return schedule(i, site, out[0]);
  }

  // Makes the transition that is due, if any. Returns the component's next time.
  PORTABLE int64 change(int group, int i) {
    const int k = i - L.of(group, Of::FIRST);
    const int64 due = m[L[At::NEXT_TIMES] + i], last = m[L[At::LAST_TIMES] + i], received = count_messages(group, k);
    if (HAS_WATCHDOG && received < 0) return fail(i, Site::LONG_STEP), due;
    const int kind = (due == now) * Kind::INTERNAL + (received > 0) * Kind::EXTERNAL;
    if (!kind) return due;
    const float64 elapsed = as_float(now) - as_float(last);
    int64 out[2] = {};
    const int64 site = act<Phase::CHANGE>(group, m, c, {runs.tables}, g, L, k, as_float(now), step, kind, elapsed, received, out);
    const int64 next = schedule(i, site, out[0]);
    tally.internal += kind == Kind::INTERNAL, tally.external += kind == Kind::EXTERNAL, tally.confluent += kind == Kind::CONFLUENT;
    tally.messages += received, tally.undelivered -= received, tally.unchanged -= kind != Kind::EXTERNAL;
    tally.digest += draw(fold(fold(fold(out[1], now), next), 4LL * i + kind), step);
    if (const int64 row = L[At::TRACE_ROWS] ? note(i, kind) : 0)
      m[row + Event::N_RECEIVED] = received, m[row + Event::ELAPSED] = as_word(elapsed), m[row + Event::NEXT_TIME] = next;
    return next;
  }

  PORTABLE unsigned changes() const { return tally.internal + tally.external + tally.confluent; }

  // Adds the tallies to the header. `sum` totals a count over the calling threads, of which exactly one has `adds` set.
  template <class Sum>
  PORTABLE void report(bool adds, Sum sum) const {
    const auto add = [&](int word, uint64 own) {
      const uint64 total = sum(own);
      if (adds && total) add_to(m[word], total);
    };
    add(Header::N_INTERNAL, tally.internal), add(Header::N_EXTERNAL, tally.external), add(Header::N_CONFLUENT, tally.confluent);
    add(Header::N_MESSAGES, tally.messages), add(Header::N_UNROUTED, tally.unrouted), add(Header::DIGEST, tally.digest);
    add(Header::UNDELIVERED, tally.undelivered), add(Header::UNCHANGED, tally.unchanged);
    if (L[At::TRACE_ROWS]) add(Header::N_SENT, tally.sent);
    if (in_prefix) add(Header::PREFIX_DIGEST, tally.digest);
  }

  // Saves the run's progress for the next launch. Only one thread may call it.
  PORTABLE void pause() const {
    m[Header::STARTED] = 1, m[Header::CLOCK] = now, m[Header::SOONEST] = soonest, m[Header::N_STEPS] = step;
    m[Header::N_AT_ONCE] = at_once, m[Header::N_TRANSITIONS] = transitions, m[Header::SPENT_NS] += now_ns() - started_ns;
    if (in_prefix) m[Header::PREFIX_STEPS] = step;
  }
};

// Visits a set of components. The threads of a warp take each class together, and so run its code only once.
template <class Visit>
PORTABLE void each_by_class(const Layout &L, uint64 set, Visit visit) {
#pragma unroll
  for (int group = 0; group < N_CLASSES; group++) {
    const int end = L.of(group, Of::FIRST) + L.of(group, Of::COUNT);
#pragma unroll 1
    for (; set && lowest_bit(set) < end; set &= set - 1) visit(group, lowest_bit(set));
    meet();
  }
}

// Simulates one run in one thread. The model has at most 64 components, so a set of them fits in one word.
PORTABLE void run_alone(const Runs &runs, const Layout &L, int64 at) {
  Tally tally;
  Run<true> run(runs, L, at, tally);
  const int n = L[At::N_COMPONENTS];
  const int64 allowed_ns = run.allowed_ns();
  if (!run.m[Header::STARTED])
    for (int i = 0; i < n; i++) run.start(i);
  // The block's runs begin each step together. That protects no data, but its warps then fetch the same code at the same
  // time, where a large model's would else miss the instruction cache. So a thread whose run has ended stays in the loop.
  bool goes_on = true;
  for (unsigned turn = 0;; turn++) {
    uint64 imminent = 0;
    if ((goes_on = goes_on && !run.failed)) {
      run.soonest = NEVER;
      for (int i = 0; i < n; i++) {
        const int64 next = run.m[L[At::NEXT_TIMES] + i];
        if (next < run.soonest) run.soonest = next, imminent = 0;
        imminent |= uint64(next == run.soonest) << i;
      }
      const bool looks = HAS_WATCHDOG ? turn > 0 || allowed_ns <= 0 : turn % 8 == 0;
      goes_on = (!looks || now_ns() - run.started_ns < allowed_ns) && run.takes_step();
    }
    if (!anyone(goes_on)) break;
    uint64 active = goes_on ? imminent : 0;
    each_by_class(L, active, [&](int group, int i) {
      run.emit(group, i, true, [&](int receiver) { active |= receiver < 0 ? ~0ULL >> (64 - n) : 1ULL << receiver; });
    });
    const unsigned before = run.changes();
    each_by_class(L, run.failed ? 0 : active, [&](int group, int i) { run.change(group, i); });
    run.transitions += run.changes() - before;
  }
  run.report(true, [](uint64 own) { return own; });
  run.pause();
}
