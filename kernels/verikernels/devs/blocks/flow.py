"""Blocks that direct jobs, hold them for a time, and take them out."""

import math
from typing import Any, ClassVar, NamedTuple

from verikernels.devs.blocks.block import UNLIMITED, Block, Job
from verikernels.devs.members.arrays import Table
from verikernels.devs.members.base import Count, Parameter
from verikernels.devs.members.ports import Input, Output
from verikernels.devs.members.queues import PriorityQueue, Queue
from verikernels.devs.members.tallies import Tally
from verikernels.errors import InputError


class Routed(NamedTuple):
    job: Job
    way: int


class Router(Block):
    """Sends each job at once on one of the ports `out[0]`, `out[1]` and so on.

    It chooses at random by `shares`, or takes `by_kind[job.kind]`, or else takes its `ways` in turn. A
    subclass may override `choose`.
    """

    optional_tables: ClassVar = {"shares": float, "by_kind": int}
    _hooks = ("choose",)
    shares: Any
    by_kind: Any
    ways = Parameter(int)
    room = Parameter(100)
    """The most jobs that can come at one time."""
    held = Queue(Routed, room)
    n_routed = Count(0)
    arrivals = Input(Job)
    out = Output(Job, size=ways)

    def __init__(self, **values: Any) -> None:
        values = self._with_defaults(values)
        if sum(name in values for name in ("shares", "by_kind", "ways")) != 1:
            raise InputError("a Router takes one of shares, by_kind and ways")
        if "shares" in values:
            shares = self._column("shares", values["shares"])
            if (shares < 0).any():
                raise InputError(f"Router.shares has {shares.min():.10g}; each must be 0 or more")
            if not abs(shares.sum() - 1) < 1e-9:
                raise InputError(f"Router.shares add up to {shares.sum():.10g}; they must add up to 1")
            values["ways"] = len(shares)
        elif "by_kind" in values:
            ways = self._column("by_kind", values["by_kind"])
            if not len(ways) or (ways < 0).any():
                raise InputError("Router.by_kind must give each kind of job a way, of 0 or more")
            values["ways"] = int(ways.max()) + 1
        super().__init__(**values)

    def _column(self, name: str, given: Any) -> Any:
        try:
            return Table(self.optional_tables[name]).checked(given).columns[0]
        except InputError as error:
            raise InputError(f"{type(self).__name__}.{name}: {error}") from None

    def choose(self, job: Job) -> int:
        if self.shares is not None:
            return self.rng.choice(self.ways, p=self.shares)
        if self.by_kind is not None:
            assert 0 <= job.kind < len(self.by_kind), "by_kind has no entry for this job's kind"
            return self.by_kind[job.kind]
        return self.n_routed % self.ways

    def time_advance(self) -> float:
        return 0 if self.held else math.inf

    def output(self) -> None:
        self.out[self.held[0].way].send(self.held[0].job)

    def internal(self) -> None:
        self.held.popleft()

    def external(self, elapsed: float) -> None:
        for job in self.arrivals:
            self.held.append(Routed(job, self.choose(job)))
            self.n_routed += 1


class Delayed(NamedTuple):
    until: float
    turn: int
    job: Job


class Delay(Block):
    """Holds each job for its own `time`, so one may overtake another."""

    durations = ("time",)
    time: Any
    room = Parameter(1000)
    held = PriorityQueue(Delayed, room)
    n_arrived = Count(0)
    arrivals = Input(Job)
    out = Output(Job)

    def __init__(self, **values: Any) -> None:
        if "time" not in self._with_defaults(values):
            raise InputError("a Delay takes a time, as in Delay(time=Uniform(1, 2))")
        super().__init__(**values)

    def time_advance(self) -> float:
        return max(self.held[0].until - self.now, 0) if self.held else math.inf

    def output(self) -> None:
        self.out.send(self.held[0].job)

    def internal(self) -> None:
        self.held.pop()

    def external(self, elapsed: float) -> None:
        for job in self.arrivals:
            self.held.push(Delayed(self.now + self.draw(self.time), self.n_arrived, job))
            self.n_arrived += 1


class Sink(Block):
    """Tallies the jobs' `times` since they were made, and their `waits` in all queues.

    With `kind` it ignores the jobs of other kinds. With `limit` it ends the run when it has had that many.
    """

    kind = Parameter(-1)
    limit = Parameter(UNLIMITED)
    n_arrived = Count(0)
    times = Tally()
    waits = Tally()
    arrivals = Input(Job)

    def external(self, elapsed: float) -> None:
        for job in self.arrivals:
            if self.kind < 0 or job.kind == self.kind:
                self.n_arrived += 1
                self.times.record(self.now - job.created)
                self.waits.record(job.waited)
        if self.n_arrived >= self.limit:
            self.end_run()
