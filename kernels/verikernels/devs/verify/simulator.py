"""The reference simulator: Parallel DEVS as it is defined, on the model's own Python objects.

It shares no simulation code with the engines, and does not use the translation. Each receiver keeps its own
bags and latest messages. A breakpoint or a `print` in a model works here.
"""

import copy
import math
import struct
import traceback
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from verikernels._compiler.code import Where, is_library
from verikernels._compiler.value_types import leaves, put_together, taken_apart
from verikernels._runtime.splitmix import plain_draw
from verikernels.devs.problem.atomic import Atomic, Input, Output, Queue, State, Variable, members
from verikernels.devs.problem.clock_rounding import RARE_DRAW
from verikernels.devs.problem.layout import STREAM, At, Kind, Of, of_class
from verikernels.devs.problem.limits import PREFIX_TRANSITIONS
from verikernels.devs.problem.network import Group, Network
from verikernels.devs.verify.clock import Losses, Now

BAD_ADVANCE = "its time advance is negative or NaN"
ZERO_TIME_LOOP = "it is in a zero-time loop, or max_zero_time_steps is too low"
_MODULUS = 2**64
_WORD, _FLOAT = struct.Struct("q"), struct.Struct("d")
_METHODS = {kind: kind.name.lower() for kind in Kind}


class ModelError(Exception):
    """Its arguments are the component and the reason."""


def word(value: float) -> int:
    return _WORD.unpack(_FLOAT.pack(value))[0] if isinstance(value, float) else int(value)


def _uniforms(key: int, losses: Losses) -> Iterator[float]:
    for index in count():
        uniform = ((plain_draw(key, index) >> 12) + 0.5) / 2**52
        losses.drew_rare |= not RARE_DRAW <= uniform <= 1 - RARE_DRAW
        yield uniform


class Component:
    """A model's object, and what the simulator keeps for it."""

    def __init__(self, group: Group, variant: int, k: int, key: int, by_chance: bool) -> None:
        cls = group.cls
        values = {leaf: own[variant % len(own), k % own.shape[1]] for leaf, own in group.values.items()}
        self.model: Atomic = object.__new__(cls)
        self.losses = Losses(by_chance)
        self.model._stream = _uniforms(plain_draw(key, int(values[STREAM])), self.losses)
        for one in members(cls, Variable):
            parts = (values[name] for name, _ in leaves(one.shape, one.name))
            setattr(self.model, one.name, put_together(one.shape, parts))
        self.inputs, self.outputs, self.queues = (
            self._own(members(cls, kind)) for kind in (Input, Output, Queue)
        )
        self.last, self.areas = 0.0, dict.fromkeys(group.averaged, 0.0)
        self._states = members(cls, State)
        self._leaves = [leaf for one in self._states for leaf, _ in leaves(one.shape, one.name)]
        self._leaves += [queue.name for queue in self.queues]

    def _own(self, declared: list[Any]) -> list[Any]:
        copies = {member.name: copy.copy(member) for member in declared}
        for member in copies.values():
            vars(member).update(
                {n: held.copy() for n, held in vars(member).items() if isinstance(held, list | dict)}
            )
        vars(self.model).update(copies)
        return [*copies.values()]

    def state(self) -> dict[str, Any]:
        return dict(zip(self._leaves, self.values(), strict=True))

    def values(self) -> list[Any]:
        """The leaves of its states, and then the lengths of its queues."""
        own, found = vars(self.model), []
        for one in self._states:
            found += taken_apart(one.shape, own[one.name])
        return found + [len(queue) for queue in self.queues]


class Simulator:
    def __init__(self, network: Network, variant: int, key: int, most_at_once: int, most_events: int) -> None:
        self.components = [
            Component(group, variant, k, key, bool(network._layout[of_class(at, Of.BY_CHANCE)]))
            for at, group in enumerate(network._groups)
            for k in range(group.count)
        ]
        self.receivers = self._couple(network, variant)
        self.next = np.full(len(self.components), math.inf)
        self.now, self.n_steps, self.at_once, self._most_at_once = 0.0, 0, 0, most_at_once
        self.counts = dict.fromkeys(
            ("internal", "external", "confluent", "messages", "unrouted", "sent", "transitions"), 0
        )
        self.digest = self.prefix_digest = self.prefix_steps = 0
        self.events: list[tuple[Any, ...]] = []
        self._most_events = most_events

    def _couple(
        self, network: Network, variant: int
    ) -> dict[Output[Any], list[tuple[int, Input[Any], int, float]]]:
        """For each output port: the component, port, coupling and weight that a message goes to."""
        layout, outputs = network._layout, [port for one in self.components for port in one.outputs]
        inputs = [(i, port) for i, one in enumerate(self.components) for port in one.inputs]
        first = network._graph[layout[At.FIRST_COUPLING] : layout[At.SOURCES]].tolist()
        sources = network._graph[layout[At.SOURCES] : layout[At.MORE_SLOTS]].tolist()
        weights = (
            network._constants[variant].view(float)[np.arange(len(sources)) & layout[At.WEIGHT_MASK]].tolist()
        )
        receivers: dict[Output[Any], list[Any]] = {port: [] for port in outputs}
        for row, (i, port) in enumerate(inputs):
            for coupling in range(first[row], first[row + 1]):
                receivers[outputs[sources[coupling]]].append((i, port, coupling, weights[coupling]))
        return receivers

    @property
    def soonest(self) -> float:
        return self.next.item(self.next.argmin()) if len(self.next) else math.inf

    def start(self) -> None:
        for i in range(len(self.components)):
            self._call(i, "start")
            self._schedule(i)

    def step(self) -> None:
        soonest = self.soonest
        self.at_once = self.at_once + 1 if soonest == self.now else 1
        self.now, self.n_steps = soonest, self.n_steps + 1
        imminent = (self.next == self.now).nonzero()[0].tolist()
        in_prefix = self.counts["transitions"] < PREFIX_TRANSITIONS
        if self.at_once > self._most_at_once:
            raise ModelError(imminent[0], ZERO_TIME_LOOP)
        mail = []
        for i in imminent:
            self._call(i, "output")
            for number, port in enumerate(self.components[i].outputs):
                for message in port._sent:
                    self._note(i, Kind.OUTPUT, number, 0, 0.0, 0.0, *taken_apart(port.shape, message))
                    mail += [(*receiver, message) for receiver in self.receivers[port]]
                    self.counts["unrouted"] += not self.receivers[port]
                self.counts["sent"] += len(port._sent)
                port._sent.clear()
        # Couplings are numbered by sender, and the stable sort keeps each sender's messages in order.
        for _, port, coupling, weight, message in sorted(mail, key=lambda letter: letter[2]):
            port._bag.append(message)
            port._heard[coupling] = (message, weight)
        for i in sorted({*imminent, *(letter[0] for letter in mail)}):
            self._change(i)
        if in_prefix:
            self.prefix_digest, self.prefix_steps = self.digest, self.n_steps

    def _change(self, i: int) -> None:
        component = self.components[i]
        elapsed, received = self.now - component.last, sum(map(len, component.inputs))
        kind = (
            Kind.INTERNAL if not received else Kind.CONFLUENT if self.next[i] == self.now else Kind.EXTERNAL
        )
        before = component.state() if component.areas else {}
        for leaf in component.areas:
            component.areas[leaf] += before[leaf] * elapsed
        component.losses.begin_transition()
        if kind == Kind.EXTERNAL:
            self._call(i, "external", int(elapsed) if component.model.ticks else elapsed)
        else:
            self._call(i, _METHODS[kind])
        for port in component.inputs:
            port._bag.clear()
        due = self._schedule(i)
        for name, amount in ((_METHODS[kind], 1), ("transitions", 1), ("messages", received)):
            self.counts[name] += amount
        digest = 0
        for value in (*component.values(), self.now, due, 4 * i + kind):
            bits = -1 if value != value else word(value + 0)
            digest = ((digest ^ digest >> 32) * 0xBF58476D1CE4E5B9 + bits) % _MODULUS
        self.digest = (self.digest + plain_draw(digest, self.n_steps)) % _MODULUS
        self._note(i, kind, 0, received, elapsed, due)

    def _schedule(self, i: int) -> float:
        advance = self._call(i, "time_advance")
        if not self.components[i].model.ticks:
            interrupted = float(self.next[i]) if self.next[i] > self.now else math.inf
            if fault := self.components[i].losses.fault(self.now, advance := float(advance), interrupted):
                raise ModelError(i, fault)
        if not advance >= 0:
            raise ModelError(i, BAD_ADVANCE)
        in_ticks = self.components[i].model.ticks and advance < math.inf
        if in_ticks and (advance % 1 or advance > 2**53 - self.now):
            raise ModelError(i, "with ticks = True, time must stay a whole number of up to 2**53")
        self.components[i].last, self.next[i] = self.now, self.now + advance
        return self.now + advance

    def _call(self, i: int, method: str, *arguments: float) -> Any:
        model = self.components[i].model
        model.now = int(self.now) if model.ticks else Now(self.now, self.components[i].losses.spans)
        try:
            return getattr(model, method)(*arguments)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = next((frame for frame in reversed(frames) if not is_library(frame.filename)), frames[-1])
            where = Where(last.filename, last.lineno or 0)
            raise ModelError(i, f"{str(error) or type(error).__name__} ({where})") from error

    def _note(self, i: int, *rest: Any) -> None:
        if len(self.events) < self._most_events:
            self.events.append((self.n_steps, self.now, i, *rest))
