"""The CPU engine, which is compiled once for all models. Each thread simulates one run at a time.

The event queue is a tournament tree over the next times, in which each node has 8 children. A step descends
it to find the imminent components, and afterwards updates the nodes above those that changed. Simultaneous
events thus cost constant time each, where a heap would take logarithmic time. The scratch holds the step in
which each component was last listed as active, followed by the tree's upper levels.
"""

from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from verikernels._compiler.numba_loader import compiled
from verikernels._compiler.primitives import as_float, as_word, draw
from verikernels._runtime.backends import Array
from verikernels._runtime.clock import now_s
from verikernels._runtime.jitting import INNER, jit
from verikernels._runtime.threads import in_slices, spread
from verikernels.devs.cpu import primitives
from verikernels.devs.cpu.primitives import act_at, fold, graph_at, next_marked, words_at
from verikernels.devs.problem.layout import (
    N_EVENT_WORDS,
    N_OF,
    NEVER,
    SITE_BITS,
    WIDE_ROW,
    At,
    Event,
    Header,
    Kind,
    Of,
    Phase,
    Site,
)
from verikernels.devs.problem.limits import COUNT_BITS, MOST_COMPONENTS, PREFIX_TRANSITIONS
from verikernels.devs.simulation.engine import Bounds, Engine


def _plain(enum: Any) -> Any:
    """Turn an enum into a namedtuple of integers, since Numba cannot index a pointer by an enum member."""
    return namedtuple(enum.__name__, enum.__members__)._make(map(int, enum))  # type: ignore[attr-defined]


AT, OF, HEAD, EVENT = map(_plain, (At, Of, Header, Event))
_START, _EMIT, _CHANGE = map(int, Phase)
_OUTPUT, _INTERNAL, _EXTERNAL, _ = map(int, Kind)
_BAD_ADVANCE, _ZERO_TIME_LOOP = int(Site.BAD_ADVANCE), int(Site.ZERO_TIME_LOOP)
_MOST_LEVELS = 11
_TRANSITIONS_PER_TIME_CHECK = 2048

_inner = jit(**INNER, _nrt=False, forceinline=True)


class Run(NamedTuple):
    """One run's arrays as raw pointers, which Numba neither reference-counts nor bounds-checks."""

    m: Any
    c: Any
    g: Any
    L: Any
    t: Any
    functions: Any
    out: Any
    levels: Any
    """The start in `m` of each level of the tree. The last entry is the number of levels above the leaves."""


class CpuEngine(Engine):
    @staticmethod
    def scratch_words(n_components: int) -> int:
        return n_components + n_components // 7 + 16 * _MOST_LEVELS

    def advance(self, horizon: int) -> None:
        callbacks = [
            compiled(text, primitives.__name__, callees) for text, callees in self.network._program.python
        ]
        functions = np.array([callback.address for callback in callbacks], np.int64)
        arrays = (self.memory, self.constants, self.graph, self.layout, self.tables, functions)
        count = len(self.memory)
        spread(in_slices(_advance_some), count, *arrays, horizon, self.bounds, work_s=5e-5 * count)


@_inner
def _class_of(run: Run, i: int) -> tuple[int, int, int]:
    """Return the class's first function, its offset in the layout, and the component's number in it."""
    group, of = 0, AT.CLASSES
    while i >= run.L[of + OF.FIRST] + run.L[of + OF.COUNT]:
        group, of = group + 1, of + N_OF
    return 3 * group, of, i - run.L[of + OF.FIRST]


@_inner
def _act(run: Run, function: int, k: int, kind: int, elapsed: float, received: int) -> int:
    now, step = as_float(run.m[HEAD.CLOCK]), run.m[HEAD.N_STEPS]
    arguments = (
        run.m,
        run.c,
        run.t,
        run.g,
        run.L,
        k,
        now,
        step,
        int64(kind),
        elapsed,
        int64(received),
        run.out,
    )
    return act_at(run.functions[function], arguments)


@_inner
def _fail(run: Run, i: int, site: int) -> None:
    run.m[HEAD.FAULT] = max(run.m[HEAD.FAULT], (MOST_COMPONENTS - i) << SITE_BITS | site)


@_inner
def _note(run: Run, i: int, kind: int) -> int:
    """Add a row to the trace, which must have room for it, and return the index of its first word."""
    m, L = run.m, run.L
    row = L[AT.TRACE] + m[HEAD.N_EVENTS] * (N_EVENT_WORDS + L[AT.N_LEAVES])
    m[row + EVENT.STEP], m[row + EVENT.TIME] = m[HEAD.N_STEPS], m[HEAD.CLOCK]
    m[row + EVENT.COMPONENT], m[row + EVENT.KIND] = i, kind
    m[HEAD.N_EVENTS] += 1
    return row


@_inner
def _count(run: Run, outbox: int) -> int:
    return max(run.m[run.L[AT.STAMPS] + outbox] - (run.m[HEAD.N_STEPS] << COUNT_BITS), 0)


@_inner
def _emit(run: Run, i: int, active: Any, n_active: int) -> int:
    """Run a component's output, append its receivers to `active`, and return that list's new length."""
    (m, _, g, L), step = run[:4], run.m[HEAD.N_STEPS]
    functions, of, k = _class_of(run, i)
    run.out[0], run.out[1] = 0, L[of + OF.N_OUTPUTS]
    site = _act(run, functions + _EMIT, k, 0, 0.0, 0)
    if site:
        _fail(run, i, site)
    m[HEAD.UNCHANGED] += 1
    for port in range(run.out[0], run.out[1]):
        outbox = L[of + OF.FIRST_OUTBOX] + k * L[of + OF.N_OUTPUTS] + port
        count = _count(run, outbox)
        if not count:
            continue
        first, end = g[L[AT.FIRST_TARGET] + outbox], g[L[AT.FIRST_TARGET] + outbox + 1]
        m[HEAD.UNDELIVERED] += count * (end - first)
        m[HEAD.N_UNROUTED] += count * (first == end)
        if L[AT.TRACE_ROWS]:
            m[HEAD.N_SENT] += count
        for target in range(first, end):
            receiver = g[L[AT.TARGETS] + target]
            if m[L[AT.SCRATCH] + receiver] != step:
                m[L[AT.SCRATCH] + receiver], active[n_active], n_active = step, receiver, n_active + 1
            coupling = g[L[AT.WIDE_COUPLINGS] + target] if L[AT.N_MARKS] else -1
            if coupling >= 0:
                for level in range(3):
                    m[L[AT.MARKS] + level * L[AT.N_MARKS] + (coupling >> 5 * level + 5)] = step
        for j in range(min(count, L[AT.TRACE_ROWS] - m[HEAD.N_EVENTS])):
            row, slot = _note(run, i, _OUTPUT), g[L[AT.MORE_SLOTS] + outbox] + j if j else outbox
            m[row + EVENT.PORT] = port
            for leaf in range(L[AT.N_LEAVES]):
                m[row + N_EVENT_WORDS + leaf] = m[L[AT.MESSAGES] + leaf * L[AT.N_SLOTS] + slot]
    return n_active


@_inner
def _count_messages(run: Run, of: int, k: int) -> int:
    (m, _, g, L), total = run[:4], 0
    first_row = L[AT.FIRST_COUPLING] + L[of + OF.FIRST_ROW] + k * L[of + OF.N_INPUTS]
    for row in range(first_row, first_row + L[of + OF.N_INPUTS]):
        coupling, end = int64(g[row]), int64(g[row + 1])
        is_wide = end - coupling > WIDE_ROW
        while True:
            if is_wide:
                coupling = next_marked(m, L, coupling, end, m[HEAD.N_STEPS])
            if coupling >= end:
                break
            total, coupling = total + _count(run, g[L[AT.SOURCES] + coupling]), coupling + 1
    return total


@_inner
def _schedule(run: Run, i: int, site: int) -> int:
    now, advance = run.m[HEAD.CLOCK], as_float(run.out[0])
    if site or not advance >= 0:
        _fail(run, i, site if site else _BAD_ADVANCE)
    run.m[run.L[AT.LAST_TIMES] + i], run.m[run.L[AT.NEXT_TIMES] + i] = now, as_word(as_float(now) + advance)
    return run.m[run.L[AT.NEXT_TIMES] + i]


@_inner
def _change(run: Run, i: int) -> None:
    (m, _, _, L), now = run[:4], run.m[HEAD.CLOCK]
    functions, of, k = _class_of(run, i)
    received, elapsed = _count_messages(run, of, k), as_float(now) - as_float(m[L[AT.LAST_TIMES] + i])
    kind = (m[L[AT.NEXT_TIMES] + i] == now) * _INTERNAL + (received > 0) * _EXTERNAL
    due = _schedule(run, i, _act(run, functions + _CHANGE, k, kind, elapsed, received))
    m[HEAD.N_TRANSITIONS] += 1
    m[HEAD.N_TRANSITIONS + kind] += 1
    m[HEAD.N_MESSAGES] += received
    m[HEAD.UNDELIVERED] -= received
    m[HEAD.UNCHANGED] -= kind != _EXTERNAL
    term = draw(fold(fold(fold(run.out[1], now), due), 4 * i + kind), m[HEAD.N_STEPS])
    m[HEAD.DIGEST] = int64(np.uint64(m[HEAD.DIGEST]) + np.uint64(term))
    if m[HEAD.N_EVENTS] < L[AT.TRACE_ROWS]:
        row = _note(run, i, kind)
        m[row + EVENT.N_RECEIVED], m[row + EVENT.ELAPSED], m[row + EVENT.NEXT_TIME] = (
            received,
            as_word(elapsed),
            due,
        )


@_inner
def _imminent(run: Run, nodes: Any, spare: Any) -> tuple[Any, Any, int]:
    """Find the imminent components. Return the buffer that lists them, the other buffer, and their number."""
    nodes[0], count, now = 0, 1, run.m[HEAD.CLOCK]
    for level in range(run.levels[_MOST_LEVELS] - 1, -1, -1):
        found, first = 0, run.levels[level]
        for at in range(count):
            for child in range(8 * nodes[at], 8 * nodes[at] + 8):
                spare[found] = child
                found += run.m[first + child] == now
        nodes, spare, count = spare, nodes, found
    return nodes, spare, count


@_inner
def _update_tree(run: Run, nodes: Any, count: int) -> None:
    """Recompute the tree above these leaves. A parent may be listed more than once, which is harmless."""
    for level in range(run.levels[_MOST_LEVELS]):
        found = 0
        for at in range(count):
            parent = nodes[at] >> 3
            if not found or parent != nodes[found - 1]:
                first, soonest = run.levels[level] + 8 * parent, NEVER
                for child in range(8):
                    soonest = min(soonest, run.m[first + child])
                run.m[run.levels[level + 1] + parent], nodes[found] = soonest, parent
                found += 1
        count = found


@_inner
def _start(run: Run, nodes: Any) -> None:
    m, n = run.m, run.L[AT.N_COMPONENTS]
    for node in range(run.levels[1], run.L[AT.TRACE]):
        m[node] = NEVER
    for i in range(n):
        functions, _, k = _class_of(run, i)
        _schedule(run, i, _act(run, functions + _START, k, 0, 0.0, 0))
        nodes[i] = i
    _update_tree(run, nodes, n)
    m[HEAD.STARTED], m[HEAD.SOONEST] = 1, m[run.levels[run.levels[_MOST_LEVELS]]]


@_inner
def _step(run: Run, most_at_once: int, nodes: Any, spare: Any) -> int:
    """Take one step, and return its number of transitions."""
    m, in_prefix = run.m, run.m[HEAD.N_TRANSITIONS] < PREFIX_TRANSITIONS
    m[HEAD.N_AT_ONCE] = m[HEAD.N_AT_ONCE] + 1 if m[HEAD.SOONEST] == m[HEAD.CLOCK] else 1
    m[HEAD.CLOCK], m[HEAD.N_STEPS] = m[HEAD.SOONEST], m[HEAD.N_STEPS] + 1
    active, _, n_imminent = _imminent(run, nodes, spare)
    if m[HEAD.N_AT_ONCE] > most_at_once:
        _fail(run, active[0], _ZERO_TIME_LOOP)
        return 0
    n_active = n_imminent
    for at in range(n_imminent):
        m[run.L[AT.SCRATCH] + active[at]] = m[HEAD.N_STEPS]
    for at in range(n_imminent):
        n_active = _emit(run, active[at], active, n_active)
    for at in range(0 if m[HEAD.FAULT] else n_active):
        _change(run, active[at])
    _update_tree(run, active, n_active)
    m[HEAD.SOONEST] = m[run.levels[run.levels[_MOST_LEVELS]]]
    if in_prefix:
        m[HEAD.PREFIX_DIGEST], m[HEAD.PREFIX_STEPS] = m[HEAD.DIGEST], m[HEAD.N_STEPS]
    return n_active


@jit(nogil=True)
def _advance_some(
    low: int,
    high: int,
    slice_s: float,
    memory: Array,
    constants: Array,
    graph: Array,
    layout: Array,
    tables: Array,
    functions: Array,
    horizon: int,
    bounds: Bounds,
) -> int:
    n, pause_s = layout[AT.N_COMPONENTS], now_s() + slice_s
    own = np.empty(2 * (n + 8) + _MOST_LEVELS + 3, np.int64)
    nodes, spare = words_at(own.ctypes.data), words_at(own[n + 8 :].ctypes.data)
    out, levels = words_at(own[2 * (n + 8) :].ctypes.data), words_at(own[2 * (n + 8) + 2 :].ctypes.data)
    levels[0], levels[1], height, width = layout[AT.NEXT_TIMES], layout[AT.SCRATCH] + n, 1, (n + 7) // 8
    while width > 1:
        levels[height + 1], height, width = levels[height] + width + 8, height + 1, (width + 7) // 8
    levels[_MOST_LEVELS] = height
    g, L = graph_at(graph.ctypes.data), words_at(layout.ctypes.data)
    t, addresses = words_at(tables.ctypes.data), words_at(functions.ctypes.data)
    at = low
    while at < high and now_s() < pause_s:
        m = words_at(memory[at].ctypes.data)
        run = Run(m, words_at(constants[m[HEAD.VARIANT]].ctypes.data), g, L, t, addresses, out, levels)
        at += _advance(run, horizon, bounds, pause_s, nodes, spare)
    # Numba frees an array after its last use, so mention `own` to keep the pointers into it valid.
    return at + 0 * len(own)


@_inner
def _advance(run: Run, horizon: int, bounds: Bounds, pause_s: float, nodes: Any, spare: Any) -> bool:
    """Advance one run. Return True if it is done, and False if it only paused at the time `pause_s`."""
    m, checked_s, work = run.m, now_s(), 0
    if not m[HEAD.STARTED]:
        _start(run, nodes)
    while True:
        is_done = m[HEAD.FAULT] != 0 or m[HEAD.SOONEST] >= horizon or m[HEAD.N_STEPS] >= bounds.most_steps
        is_done |= m[HEAD.IS_ENDED] != 0
        if is_done or work <= 0:
            before_s, checked_s, work = (
                checked_s,
                now_s(),
                _TRANSITIONS_PER_TIME_CHECK if m[HEAD.N_STEPS] > 64 else 1,
            )
            m[HEAD.SPENT_NS] += int64(1e9 * (checked_s - before_s))
            is_done |= m[HEAD.SPENT_NS] >= bounds.most_ns
            if is_done or checked_s > pause_s:
                return is_done
        work -= _step(run, bounds.most_at_once, nodes, spare)
