"""The memory layout of a run. Sizes are data, not code, so one compiled program serves a whole sweep.

There are three arrays. `m` has a run's own words, `c` the words of its parameters, and `g` the couplings
as int32. A layout `L` says where their sections begin. Components are numbered class by class. Each has a row
of couplings for each input port, and an outbox for each output port. cuda/primitives.cuh reads these enums.
"""

from enum import IntEnum
from functools import lru_cache

from verikernels._compiler.value_types import leaves
from verikernels.devs.problem.atomic import Parameter, Queue, State, members

NEVER = 0x7FF0000000000000
"""Infinity. Times are held as the bits of a float64, which are ordered as the times are."""
WIDE_ROW = 64
"""A row with more couplings than this is wide.

In a wide row, senders mark their blocks of 32, 1,024 and 32,768 couplings, and receivers skip unmarked ones.
"""
SITE_BITS = 24

Header = IntEnum(
    "Header",
    [
        "KEY",  # the key of the random streams
        "VARIANT",  # the row of `c`
        "STARTED",
        "CLOCK",  # the time of the last step
        "SOONEST",  # the time of the next step
        "N_STEPS",
        "N_AT_ONCE",  # steps at this time
        "N_TRANSITIONS",
        "N_INTERNAL",
        "N_EXTERNAL",
        "N_CONFLUENT",
        "N_MESSAGES",  # as the receivers count them
        "N_UNROUTED",
        "UNDELIVERED",  # messages as the senders count them, minus N_MESSAGES; modulo 2^32
        "UNCHANGED",  # outputs, minus internal and confluent transitions; modulo 2^32
        "DIGEST",
        "PREFIX_DIGEST",
        "PREFIX_STEPS",
        "FAULT",  # 0, or the greatest (MOST_COMPONENTS - component) << SITE_BITS | site
        "SPENT_NS",
        "N_EVENTS",  # events in the trace
        "N_SENT",  # messages, each once however many receive it. Counted only with a trace
    ],
    start=0,
)
"""The first words of `m`."""

At = IntEnum(
    "At",
    [
        "N_COMPONENTS",
        "NEXT_TIMES",  # m, padded to a multiple of 32
        "LAST_TIMES",  # m
        "STAMPS",  # m, by outbox: see COUNT_BITS. It is 0 until the first message
        "MESSAGES",  # m, (leaf, slot). An outbox's first message has the slot of its own number
        "N_SLOTS",
        "N_LEAVES",
        "MARKS",  # m, (level, block of couplings): the step of the last message
        "N_MARKS",  # 0 if no row is wide
        "SCRATCH",  # m, the engine's own
        "TRACE",  # m, (event, Event and then the leaves)
        "TRACE_ROWS",
        "WEIGHTS",  # c, by coupling
        "WEIGHT_MASK",  # 0 if all are the same, and otherwise -1
        "FIRST_COUPLING",  # g, by row, and the end
        "SOURCES",  # g, by coupling: the outbox
        "MORE_SLOTS",  # g, by outbox: message j > 0 has this slot plus j
        "FIRST_TARGET",  # g, by outbox, and the end
        "TARGETS",  # g: components
        "WIDE_COUPLINGS",  # g, by target: the coupling if its row is wide, or -1. Only with N_MARKS
        "CLASSES",  # in `L` itself: the `Of` fields of each class
    ],
    start=0,
)
"""The entries of `L`. Each is a size, or the start of a section in the array that its comment names."""

Of = IntEnum(
    "Of",
    [
        "FIRST",
        "COUNT",
        "STATES",  # m, (word, component)
        "PARAMETERS",  # c, (word, component)
        "PARAMETER_COUNT",  # 1 if all components have the same, and otherwise COUNT
        "FIRST_ROW",
        "N_INPUTS",
        "FIRST_OUTBOX",
        "N_OUTPUTS",
        "BY_CHANCE",  # 1 if the class draws random numbers, or has an input in a model that does
    ],
    start=0,
)
"""The entries of `L` that each class has: see `of_class`."""

Event = IntEnum(
    "Event", ["STEP", "TIME", "COMPONENT", "KIND", "PORT", "N_RECEIVED", "ELAPSED", "NEXT_TIME"], start=0
)
"""The words of one row of the trace, before the message's leaves."""

N_OF, N_EVENT_WORDS = len(Of), len(Event)


class Kind(IntEnum):
    """The kind of an event in a trace."""

    OUTPUT = 0
    INTERNAL = 1
    EXTERNAL = 2
    CONFLUENT = 3


class Phase(IntEnum):
    """The parts of a run for which each class has a generated function."""

    START = 0
    EMIT = 1
    CHANGE = 2


class Site(IntEnum):
    """The numbers of the faults that any model can have. Faults in a model's own code get higher numbers."""

    NO_FAULT = 0
    BAD_ADVANCE = 1
    ZERO_TIME_LOOP = 2
    LOST_ADVANCE = 3
    CLOCK_OVERFLOW = 4


STREAM = "#stream"
KEPT = "#kept"
"""Counts the time advances that survived rounding, which can excuse a lost one: see clock_rounding.py."""


def of_class(index: int, field: int) -> int:
    """The index in `L` of a field of the class with this index."""
    return At.CLASSES + index * len(Of) + field


@lru_cache(maxsize=1024)
def parameter_words(cls: type) -> dict[str, type]:
    return dict(leaf for one in members(cls, Parameter) for leaf in leaves(one.shape, one.name))


@lru_cache(maxsize=1024)
def shown_words(cls: type) -> dict[str, type]:
    """The leaves of the state that users see. A queue is represented by its length."""
    states = dict(leaf for one in members(cls, State) for leaf in leaves(one.shape, one.name))
    return states | {queue.name: int for queue in members(cls, Queue)}


@lru_cache(maxsize=1024)
def scalar_words(cls: type, averaged: tuple[str, ...]) -> dict[str, type]:
    """The first words of a component's state. The queues' entries follow, each as (place, leaf)."""
    heads = {f"{queue.name}#head": int for queue in members(cls, Queue)}
    return shown_words(cls) | {STREAM: int, KEPT: int} | heads | {f"{name}#area": float for name in averaged}


def queue_words(cls: type) -> dict[str, int]:
    return {queue.name: queue.capacity * len(leaves(queue.shape)) for queue in members(cls, Queue)}
