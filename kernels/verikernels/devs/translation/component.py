"""Writes the code that accesses a component's state, ports and queues in the arrays of problem/layout.py.

Scalar state is loaded into variables at the start of a function, and stored again at its end.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from verikernels._compiler.arithmetic import as_integer
from verikernels._compiler.code import (
    Bundle,
    Code,
    Refusal,
    Scalar,
    Value,
    as_word,
    bundled,
    fitted,
    loaded,
    widened,
)
from verikernels._compiler.library.draws import next_uniform
from verikernels._compiler.value_types import Shape, leaves
from verikernels.devs.problem.atomic import (
    Input,
    Output,
    Parameter,
    Queue,
    Variable,
    full_port,
    full_queue,
    members,
)
from verikernels.devs.problem.layout import (
    KEPT,
    STREAM,
    WIDE_ROW,
    At,
    Header,
    Of,
    of_class,
    parameter_words,
    queue_words,
    scalar_words,
    shown_words,
)
from verikernels.devs.problem.limits import COUNT_BITS
from verikernels.devs.translation.clock_checks import ClockChecks

_COUNT_MASK = 2**COUNT_BITS - 1


def _at(place: int) -> str:
    return f"L[{int(place)}]"


class Component:
    """Component `k` of a class. `method` is the method being translated, and decides what is allowed."""

    def __init__(self, code: Code, cls: Any, index: int, averaged: tuple[str, ...]) -> None:
        self.code, self.cls, self.method, self._index, self._averaged = code, cls, "", index, averaged
        self._own, self._count = code.integer(f"{self._of(Of.STATES)} + k"), code.integer(self._of(Of.COUNT))
        kinds = scalar_words(cls, averaged)
        self._words = {name: self._word(at) for at, name in enumerate(kinds)}
        self._state = {name: code.copy(loaded(word, kinds[name])) for name, word in self._words.items()}
        self._changed: set[str] = set()
        self._sent = {port.name: code.integer("0") for port in members(cls, Output)}
        due = f"as_float(m[{_at(At.NEXT_TIMES)} + {self._of(Of.FIRST)} + k])"
        self.clock_checks = ClockChecks(code, due, self._words[KEPT], self._of(Of.BY_CHANCE))

    def time(self, text: str) -> Scalar:
        return Scalar(f"int64({text})", int) if self.cls.ticks else Scalar(text, float)

    def read(self, variable: Variable[Any]) -> Value:
        names, words = leaves(variable.shape, variable.name), [*parameter_words(self.cls)]
        if isinstance(variable, Parameter):
            first, count = self._of(Of.PARAMETERS), self._of(Of.PARAMETER_COUNT)
            place = f"{first} + k * int64({count} > 1) + {count}"
            parts = [loaded(f"c[{place} * {words.index(name)}]", kind) for name, kind in names]
        else:
            parts = [self._state[name] for name, _ in names]
        return self.code.copy(bundled(variable.shape, iter(parts)))

    def write(self, variable: Variable[Any], value: Value) -> None:
        if isinstance(variable, Parameter):
            raise Refusal(f"{variable.name} is a parameter and cannot change; declare it with devs.State")
        parts = fitted(value, variable.shape, f"self.{variable.name}")
        for (name, _), part in zip(leaves(variable.shape, variable.name), parts, strict=True):
            self._set(name, part.text)

    def random(self) -> Scalar:
        stream = self._state[STREAM].text
        number = next_uniform(self.code, stream)
        self._set(STREAM, f"stepped({stream})")
        self.clock_checks.note_draw(number.text)
        return number

    def seed(self) -> None:
        self._set(STREAM, f"draw(m[{Header.KEY}], {self._state[STREAM].text})")

    def integrate(self) -> None:
        for name in self._averaged:
            area = self._state[f"{name}#area"].text
            self._set(f"{name}#area", f"{area} + {widened(self._state[name], float).text} * elapsed")

    def finish(self) -> None:
        """Store the state that changed, and stamp the outboxes that have messages."""
        for name, value in self._state.items():
            if name in self._changed:
                self.code.set(self._words[name], as_word(value))
        for port in members(self.cls, Output) if self.method == "output" else ():
            stamp, count = f"m[{_at(At.STAMPS)} + {self._outbox(port)}]", self._sent[port.name]
            self.code.emit_if(f"{count} > 0", f"{stamp} = (step << {COUNT_BITS}) + {count}")

    def digest(self) -> str:
        text = "int64(0)"
        for value in map(self._state.get, shown_words(self.cls)):
            assert value
            text = self.code.integer(
                f"fold({text}, {f'canonical({value.text})' if value.kind is float else as_word(value)})"
            )
        return text

    def length(self, holder: Queue[Any] | Input[Any]) -> Scalar:
        if isinstance(holder, Queue):
            return self.code.copy(self._state[holder.name])
        self._require_input(holder)
        if len(members(self.cls, Input)) == 1:
            return Scalar("n_received", int)
        count = self.code.variable(int, "0")
        with self.each_message(holder):
            self.code.set(count.text, f"{count.text} + 1")
        return count

    def send(self, port: Output[Any], message: Value) -> None:
        self.code.require_no_print()
        if self.method != "output":
            raise Refusal(
                f"messages can be sent only in output(), but this line is reached from {self.method}()"
            )
        parts, count = fitted(message, port.shape, f"the port {port.name}"), self._sent[port.name]
        self.code.fail_if(f"{count} == {port.limit}", full_port(port))
        slot = self._slot(self.code.integer(self._outbox(port)), count if port.limit > 1 else "")
        for at, part in enumerate(parts):
            self.code.set(self._message_word(slot, at), as_word(part))
        self.code.set(count, f"{count} + 1")

    @contextmanager
    def each_message(self, port: Input[Any]) -> Iterator[Value]:
        """Loop over a port's bag. It is a single loop, so that `break` and `continue` in the body work."""
        code, (coupling, end) = self.code, self._row(port)
        is_wide = code.variable(bool, f"{end} - {coupling} > {WIDE_ROW + 1}").text
        outbox, count, j = (code.integer("0") for _ in range(3))
        with code.loop():
            code.set(j, f"{j} + 1")
            with code.when(f"{j} >= {count}"):
                code.set(coupling, f"{coupling} + 1")
                code.emit_if(is_wide, f"{coupling} = next_marked(m, L, {coupling}, {end}, step)")
                code.emit_if(f"{coupling} >= {end}", "break")
                code.set(outbox, f"int64(g[{_at(At.SOURCES)} + {coupling}])")
                # A stale stamp gives a count below 0.
                code.set(count, f"m[{_at(At.STAMPS)} + {outbox}] - (step << {COUNT_BITS})")
                code.set(j, "0")
                code.emit_if(f"{count} <= 0", "continue")
            yield self._message(port.shape, self._slot(outbox, j))

    @contextmanager
    def each_latest(self, port: Input[Any]) -> Iterator[Value]:
        """Loop over each coupling's last message. It is still in the sender's outbox, so no copy is kept."""
        code, (coupling, end) = self.code, self._row(port)
        with code.loop():
            code.set(coupling, f"{coupling} + 1")
            code.emit_if(f"{coupling} >= {end}", "break")
            outbox = code.integer(f"int64(g[{_at(At.SOURCES)} + {coupling}])")
            last = code.integer(f"(m[{_at(At.STAMPS)} + {outbox}] & {_COUNT_MASK}) - 1")
            code.emit_if(f"{last} < 0", "continue")
            weight = loaded(f"c[{_at(At.WEIGHTS)} + ({coupling} & {_at(At.WEIGHT_MASK)})]", float)
            yield Bundle(tuple, (self._message(port.shape, self._slot(outbox, last)), weight))

    @contextmanager
    def each_queued(self, queue: Queue[Any]) -> Iterator[Value]:
        at = self.code.integer("-1")
        with self.code.loop():
            self.code.set(at, f"{at} + 1")
            self.code.emit_if(f"{at} >= {self._state[queue.name].text}", "break")
            yield self._load(queue, at)

    def item(self, queue: Queue[Any], index: Value) -> Value:
        return self._load(queue, self._checked(queue, index))

    def set_item(self, queue: Queue[Any], index: Value, value: Value) -> None:
        self._store(queue, self._checked(queue, index), value)

    def append(self, queue: Queue[Any], value: Value) -> None:
        length = self._state[queue.name].text
        self.code.fail_if(f"{length} == {queue.capacity}", full_queue(queue))
        self._store(queue, length, value)
        self._set_at_once(queue.name, f"{length} + 1")

    def pop(self, queue: Queue[Any]) -> Value:
        return self._load(queue, self._shorten(queue))

    def popleft(self, queue: Queue[Any]) -> Value:
        length, head = self._shorten(queue), self._words[f"{queue.name}#head"]
        value = self._load(queue, "0")
        # An empty queue restarts at entry 0, so that neighbouring threads mostly read neighbouring words.
        self._set_at_once(
            f"{queue.name}#head", f"({head} + 1) * int64({length} > 0 and {head} + 1 < {queue.capacity})"
        )
        return value

    def clear(self, queue: Queue[Any]) -> None:
        self._set_at_once(queue.name, "0")

    def _of(self, field: int) -> str:
        return _at(of_class(self._index, field))

    def _word(self, at: int | str) -> str:
        return f"m[{self._own} + {self._count} * ({at})]"

    def _set(self, name: str, text: str) -> None:
        self._require_transition()
        self._changed.add(name)
        self.code.set(self._state[name].text, text)

    def _set_at_once(self, name: str, text: str) -> None:
        """Set a queue's length or head and store it now. Most transitions then need not store it."""
        self._require_transition()
        self.code.set(self._state[name].text, text)
        self.code.set(self._words[name], self._state[name].text)

    def _require_transition(self) -> None:
        self.code.require_no_print()
        if self.method in ("output", "time_advance"):
            raise Refusal(
                f"{self.method}() may not change the state or draw a number; do that in a transition"
            )

    def _require_input(self, port: Input[Any]) -> None:
        if self.method not in ("external", "confluent"):
            raise Refusal(
                f"the port {port.name} can be read only in external() or confluent(), not in {self.method}()"
            )

    def _outbox(self, port: Output[Any]) -> str:
        ports = members(self.cls, Output)
        return f"{self._of(Of.FIRST_OUTBOX)} + k * {len(ports)} + {ports.index(port)}"

    def _row(self, port: Input[Any]) -> tuple[str, str]:
        """Make variables for the coupling just before the port's first, and the one just after its last."""
        self._require_input(port)
        ports = members(self.cls, Input)
        row = f"{_at(At.FIRST_COUPLING)} + {self._of(Of.FIRST_ROW)} + k * {len(ports)} + {ports.index(port)}"
        return self.code.integer(f"int64(g[{row}]) - 1"), self.code.integer(f"int64(g[{row} + 1])")

    def _slot(self, outbox: str, j: str) -> str:
        slot = self.code.integer(outbox)
        if j:
            self.code.emit_if(f"{j} > 0", f"{slot} = g[{_at(At.MORE_SLOTS)} + {outbox}] + {j}")
        return slot

    def _message_word(self, slot: str, leaf: int) -> str:
        return f"m[{_at(At.MESSAGES)} + {_at(At.N_SLOTS)} * {leaf} + {slot}]"

    def _message(self, shape: Shape, slot: str) -> Value:
        return bundled(
            shape, (loaded(self._message_word(slot, at), leaf[1]) for at, leaf in enumerate(leaves(shape)))
        )

    def _shorten(self, queue: Queue[Any]) -> str:
        length = self._state[queue.name].text
        self.code.fail_if(f"{length} == 0", f"the queue {queue.name} is empty")
        self._set_at_once(queue.name, f"{length} - 1")
        return length

    def _checked(self, queue: Queue[Any], index: Value) -> str:
        at, length = self.code.integer(as_integer(index, "an index").text), self._state[queue.name].text
        self.code.set(at, f"{at} + {length} * int64({at} < 0)")
        self.code.fail_if(f"{at} < 0 or {at} >= {length}", f"an index is outside the queue {queue.name}")
        return at

    def _entry(self, queue: Queue[Any], at: str) -> list[str]:
        sizes, n_leaves = queue_words(self.cls), len(leaves(queue.shape))
        first = len(self._state) + sum([*sizes.values()][: [*sizes].index(queue.name)])
        place = self.code.integer(f"{self._words[f'{queue.name}#head']} + {at}")
        self.code.set(
            place, f"{first} + {n_leaves} * ({place} - {queue.capacity} * int64({place} >= {queue.capacity}))"
        )
        return [self._word(f"{place} + {leaf}") for leaf in range(n_leaves)]

    def _load(self, queue: Queue[Any], at: str) -> Value:
        pairs = zip(self._entry(queue, at), leaves(queue.shape), strict=True)
        return self.code.copy(bundled(queue.shape, (loaded(word, leaf[1]) for word, leaf in pairs)))

    def _store(self, queue: Queue[Any], at: str, value: Value) -> None:
        self._require_transition()
        parts = fitted(value, queue.shape, f"the queue {queue.name}")
        for word, part in zip(self._entry(queue, at), parts, strict=True):
            self.code.set(word, as_word(part))
