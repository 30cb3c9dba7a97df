"""One run on the CPU. direct_lowering.py compiles this together with a model's code; Python never runs it.

The event queue is a tournament tree over the next times, in which each node has 8 children. A step descends
it to find the imminent components, and afterwards updates the nodes above those that changed. Simultaneous
events thus cost constant time each, where a heap would take logarithmic time. The scratch holds the step in
which each component was last listed as active, followed by the tree's upper levels.
"""

from typing import Any, NamedTuple

from numba import float64, int64, types

from verikernels._compiler import primitives as core
from verikernels._compiler.library.distributions import standard_exponential
from verikernels._compiler.library.routines import name_of
from verikernels._compiler.primitives import as_float, as_word, draw, pick
from verikernels._runtime.clock import now_s
from verikernels._runtime.numba_internals.direct_lowering import definitions, lowered
from verikernels._runtime.word_intrinsics import advanced, on_stack
from verikernels.devs.cpu import draws_ahead, primitives
from verikernels.devs.cpu.primitives import fold, next_marked
from verikernels.devs.problem.layout import (
    N_EVENT_WORDS,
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
    of_class,
)
from verikernels.devs.problem.limits import COUNT_BITS, MOST_COMPONENTS, PREFIX_TRANSITIONS

__all__ = ["SIGNATURE", "advance_with"]

WORDS, GRAPH = types.CPointer(int64), types.CPointer(types.int32)
SIGNATURE = int64(WORDS, WORDS, WORDS, GRAPH, WORDS, WORDS, int64, int64, int64, int64, float64)
"""That of `_advance`, without its first argument."""
MOST_LEVELS = 11
_TRANSITIONS_PER_TIME_CHECK = 2048
_N_CHILDREN = 8
"""A model with up to this many components needs no tree."""
_CHILDREN = tuple(range(_N_CHILDREN))
_N_HEADER_WORDS, _OWN_HEADER = len(Header), tuple(word for word in Header if word != Header.IS_ENDED)


class Class(NamedTuple):
    """What is known of an atomic class during compilation."""

    of: int
    """Where its entries of the layout begin."""
    start: Any
    emit: Any
    change: Any
    n_inputs: int
    n_outputs: int
    """Each is -1 if the class has an array of such ports."""


class Run(NamedTuple):
    m: Any
    c: Any
    t: Any
    g: Any
    L: Any
    head: Any
    """A copy of the header, which can stay in registers. A model's code sets `IS_ENDED` in `m`."""
    stream: Any
    levels: Any
    """The start in `m` of each level of the tree. The last entry is the number of levels above the leaves."""


def advance_with(source: str, n_ports: tuple[tuple[int, int], ...]) -> Any:
    """Make `_advance` for a model's generated code, and each class's numbers of inputs and outputs."""

    def classes() -> tuple[tuple[Class, ...]]:
        names = {name: getattr(module, name) for module in (core, primitives) for name in module.__all__}
        own = definitions(source, names)
        if routine := own.get(name := name_of(standard_exponential)):
            own[name] = draws_ahead.cached(routine)
        phases = [[own[f"{phase.name.lower()}_{at}"] for phase in Phase] for at in range(len(n_ports))]
        return (tuple(Class(of_class(at, 0), *phases[at], *counts) for at, counts in enumerate(n_ports)),)  # type: ignore[call-arg]

    return lowered(_advance, classes, SIGNATURE)  # type: ignore[arg-type]


def _is_in(run: Run, cls: Class, i: int) -> bool:
    """The classes are tried in order, so one end is enough."""
    return i < run.L[cls.of + Of.FIRST] + run.L[cls.of + Of.COUNT]


def _fail(run: Run, i: int, site: int) -> None:
    run.head[Header.FAULT] = max(run.head[Header.FAULT], (MOST_COMPONENTS - i) << SITE_BITS | site)


def _note(run: Run, i: int, kind: int) -> int:
    """Add a row to the trace, which must have room for it, and return the index of its first word."""
    m, L, head = run.m, run.L, run.head
    row = L[At.TRACE] + head[Header.N_EVENTS] * (N_EVENT_WORDS + L[At.N_LEAVES])
    m[row + Event.STEP], m[row + Event.TIME] = head[Header.N_STEPS], head[Header.CLOCK]
    m[row + Event.COMPONENT], m[row + Event.KIND] = i, kind
    head[Header.N_EVENTS] += 1
    return row


def _count(run: Run, outbox: int) -> int:
    return max(run.m[run.L[At.STAMPS] + outbox] - (run.head[Header.N_STEPS] << COUNT_BITS), 0)


def _emit(run: Run, classes: tuple[Class, ...], i: int, active: Any, n_active: int) -> int:
    """Run a component's output, append its receivers to `active`, and return that list's new length."""
    m, g, L, head, out = run.m, run.g, run.L, run.head, on_stack(2)
    now, step = as_float(head[Header.CLOCK]), head[Header.N_STEPS]
    site, first_outbox, is_found = 0, 0, False
    for cls in classes:
        if not is_found and _is_in(run, cls, i):
            k, n_ports = (
                i - L[cls.of + Of.FIRST],
                pick(cls.n_outputs < 0, L[cls.of + Of.N_OUTPUTS], cls.n_outputs),
            )
            out[0], out[1], first_outbox, is_found = (
                0,
                n_ports,
                L[cls.of + Of.FIRST_OUTBOX] + k * n_ports,
                True,
            )
            site = cls.emit(m, run.c, run.t, g, L, k, now, step, 0, 0.0, 0, out, run.stream)
    if site:
        _fail(run, i, site)
    head[Header.UNCHANGED] += 1
    for port in range(out[0], out[1]):
        outbox = first_outbox + port
        count = _count(run, outbox)
        if not count:
            continue
        first, end = g[L[At.FIRST_TARGET] + outbox], g[L[At.FIRST_TARGET] + outbox + 1]
        head[Header.UNDELIVERED] += count * (end - first)
        head[Header.N_UNROUTED] += count * (first == end)
        for target in range(first, end):
            receiver = g[L[At.TARGETS] + target]
            if m[L[At.SCRATCH] + receiver] != step:
                m[L[At.SCRATCH] + receiver], active[n_active], n_active = step, receiver, n_active + 1
            if L[At.N_MARKS] and g[L[At.WIDE_COUPLINGS] + target] >= 0:
                for shift in (0, 1, 2):
                    block = g[L[At.WIDE_COUPLINGS] + target] >> 5 * shift + 5
                    m[L[At.MARKS] + shift * L[At.N_MARKS] + block] = step
        if L[At.TRACE_ROWS]:
            head[Header.N_SENT] += count
            for j in range(min(count, L[At.TRACE_ROWS] - head[Header.N_EVENTS])):
                row, slot = (
                    _note(run, i, int64(Kind.OUTPUT)),
                    pick(j, g[L[At.MORE_SLOTS] + outbox] + j, outbox),
                )
                m[row + Event.PORT] = port
                for leaf in range(L[At.N_LEAVES]):
                    m[row + N_EVENT_WORDS + leaf] = m[L[At.MESSAGES] + leaf * L[At.N_SLOTS] + slot]
    return n_active


def _count_messages(run: Run, cls: Class, k: int) -> int:
    g, L, total = run.g, run.L, 0
    n_ports = pick(cls.n_inputs < 0, L[cls.of + Of.N_INPUTS], cls.n_inputs)
    first_row = L[At.FIRST_COUPLING] + L[cls.of + Of.FIRST_ROW] + k * n_ports
    for row in range(first_row, first_row + n_ports):
        coupling, end = g[row], g[row + 1]
        is_wide = end - coupling > WIDE_ROW
        while True:
            if is_wide:
                coupling = next_marked(run.m, L, coupling, end, run.head[Header.N_STEPS])
            if coupling >= end:
                break
            total, coupling = total + _count(run, g[L[At.SOURCES] + coupling]), coupling + 1
    return total


def _schedule(run: Run, i: int, site: int, advance: float) -> int:
    now = run.head[Header.CLOCK]
    if site or not advance >= 0:
        _fail(run, i, pick(site, site, Site.BAD_ADVANCE))
    due = as_word(as_float(now) + advance)
    run.m[run.L[At.LAST_TIMES] + i], run.m[run.L[At.NEXT_TIMES] + i] = now, due
    return due


def _change(run: Run, classes: tuple[Class, ...], i: int) -> None:
    m, L, head, out = run.m, run.L, run.head, on_stack(2)
    now, step = head[Header.CLOCK], head[Header.N_STEPS]
    elapsed, is_due = as_float(now) - as_float(m[L[At.LAST_TIMES] + i]), m[L[At.NEXT_TIMES] + i] == now
    site, kind, received, is_found = 0, 0, 0, False
    for cls in classes:
        if not is_found and _is_in(run, cls, i):
            k, is_found = i - L[cls.of + Of.FIRST], True
            received = _count_messages(run, cls, k)
            kind = is_due * Kind.INTERNAL + (received > 0) * Kind.EXTERNAL
            site = cls.change(
                m, run.c, run.t, run.g, L, k, as_float(now), step, kind, elapsed, received, out, run.stream
            )
    due = _schedule(run, i, site, as_float(out[0]))
    head[Header.N_TRANSITIONS] += 1
    head[Header.N_INTERNAL] += kind == Kind.INTERNAL
    head[Header.N_EXTERNAL] += kind == Kind.EXTERNAL
    head[Header.N_CONFLUENT] += kind == Kind.CONFLUENT
    head[Header.N_MESSAGES] += received
    head[Header.UNDELIVERED] -= received
    head[Header.UNCHANGED] -= kind != Kind.EXTERNAL
    head[Header.DIGEST] += draw(fold(fold(fold(out[1], now), due), 4 * i + kind), step)
    if head[Header.N_EVENTS] < L[At.TRACE_ROWS]:
        row = _note(run, i, kind)
        m[row + Event.N_RECEIVED], m[row + Event.ELAPSED] = received, as_word(elapsed)
        m[row + Event.NEXT_TIME] = due


def _imminent(run: Run, nodes: Any) -> int:
    """List the imminent components, and return their number. A level's nodes go after those of the last."""
    m, now, height = run.m, run.head[Header.CLOCK], run.levels[MOST_LEVELS]
    if run.L[At.N_COMPONENTS] <= _N_CHILDREN:
        found = 0
        for i in range(run.L[At.N_COMPONENTS]):
            nodes[found] = i
            found += m[run.L[At.NEXT_TIMES] + i] == now
        return found
    nodes[0], first, end = 0, 0, 1
    for depth in range(height):
        found, level = end, run.levels[height - 1 - depth]
        for at in range(first, end):
            eldest = 8 * nodes[at]
            for child in _CHILDREN:
                nodes[found] = eldest + child
                found += m[level + eldest + child] == now
        first, end = end, found
    for at in range(end - first):
        nodes[at] = nodes[first + at]
    return end - first


def _update_tree(run: Run, nodes: Any, count: int) -> None:
    """Recompute the tree above these leaves. A parent may be listed more than once, which is harmless."""
    if run.L[At.N_COMPONENTS] <= _N_CHILDREN:
        soonest = NEVER
        for i in range(run.L[At.N_COMPONENTS]):
            soonest = min(soonest, run.m[run.L[At.NEXT_TIMES] + i])
        run.head[Header.SOONEST] = soonest
        return
    for level in range(run.levels[MOST_LEVELS]):
        found, last = 0, -1
        for at in range(count):
            parent = nodes[at] >> 3
            if parent != last:
                first, soonest = run.levels[level] + 8 * parent, NEVER
                for child in _CHILDREN:
                    soonest = min(soonest, run.m[first + child])
                run.m[run.levels[level + 1] + parent], nodes[found] = soonest, parent
                found, last = found + 1, parent
        count = found
    run.head[Header.SOONEST] = run.m[run.levels[run.levels[MOST_LEVELS]]]


def _start(run: Run, classes: tuple[Class, ...], nodes: Any) -> None:
    L, out = run.L, on_stack(2)
    for node in range(run.levels[1], L[At.TRACE]):
        run.m[node] = NEVER
    for cls in classes:
        for k in range(L[cls.of + Of.COUNT]):
            i, site = (
                L[cls.of + Of.FIRST] + k,
                cls.start(run.m, run.c, run.t, run.g, L, k, 0.0, 0, 0, 0.0, 0, out, run.stream),
            )
            _schedule(run, i, site, as_float(out[0]))
            nodes[i] = i
    _update_tree(run, nodes, L[At.N_COMPONENTS])
    run.head[Header.STARTED] = 1


def _step(run: Run, classes: tuple[Class, ...], most_at_once: int, active: Any) -> int:
    """Take one step, and return its number of transitions."""
    head = run.head
    in_prefix = head[Header.N_TRANSITIONS] < PREFIX_TRANSITIONS
    head[Header.N_AT_ONCE] = pick(head[Header.SOONEST] == head[Header.CLOCK], head[Header.N_AT_ONCE] + 1, 1)
    head[Header.CLOCK], head[Header.N_STEPS] = head[Header.SOONEST], head[Header.N_STEPS] + 1
    n_imminent = _imminent(run, active)
    if head[Header.N_AT_ONCE] > most_at_once:
        _fail(run, active[0], int64(Site.ZERO_TIME_LOOP))
        return 0
    n_active = n_imminent
    for at in range(n_imminent):
        run.m[run.L[At.SCRATCH] + active[at]] = head[Header.N_STEPS]
    for at in range(n_imminent):
        n_active = _emit(run, classes, active[at], active, n_active)
    for at in range(pick(head[Header.FAULT], 0, n_active)):
        _change(run, classes, active[at])
    _update_tree(run, active, n_active)
    if in_prefix:
        head[Header.PREFIX_DIGEST], head[Header.PREFIX_STEPS] = head[Header.DIGEST], head[Header.N_STEPS]
    return n_active


def _find_levels(L: Any, levels: Any) -> None:
    n = L[At.N_COMPONENTS]
    levels[0], levels[1], height, width = L[At.NEXT_TIMES], L[At.SCRATCH] + n, 1, n + 7 >> 3
    while width > 1:
        levels[height + 1], height, width = levels[height] + width + 8, height + 1, width + 7 >> 3
    levels[MOST_LEVELS] = height


def _advance(
    classes: tuple[Class, ...],
    m: Any,
    c: Any,
    t: Any,
    g: Any,
    L: Any,
    own: Any,
    horizon: int,
    most_steps: int,
    most_at_once: int,
    most_ns: int,
    pause_s: float,
) -> int:
    """Return 1 if the run is done, and 0 if it only paused at the time `pause_s`. `own` is the thread's."""
    head, nodes = on_stack(_N_HEADER_WORDS), advanced(own, MOST_LEVELS + 1)
    run, checked_s, work = Run(m, c, t, g, L, head, on_stack(draws_ahead.N_WORDS), own), now_s(), 0
    _find_levels(L, own)
    draws_ahead.clear(run.stream, L[At.N_COMPONENTS])
    for word in _OWN_HEADER:
        head[word] = m[word]
    if not head[Header.STARTED]:
        _start(run, classes, nodes)
    while True:
        is_done = head[Header.SOONEST] >= horizon or head[Header.N_STEPS] >= most_steps
        is_done = is_done or head[Header.FAULT] or m[Header.IS_ENDED]
        if is_done or work <= 0:
            before_s, checked_s = checked_s, now_s()
            work = pick(head[Header.N_STEPS] > 64, _TRANSITIONS_PER_TIME_CHECK, 1)
            head[Header.SPENT_NS] += int64(1e9 * (checked_s - before_s))
            is_done = is_done or head[Header.SPENT_NS] >= most_ns
            if is_done or checked_s > pause_s:
                break
        work -= _step(run, classes, most_at_once, nodes)
    for word in _OWN_HEADER:
        m[word] = head[word]
    return int64(is_done)
