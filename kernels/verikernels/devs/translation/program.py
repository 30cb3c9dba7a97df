"""Translates each atomic class into three functions, one for each `Phase`. Engines call nothing else.

They take the arrays of problem/layout.py, the component's number in its class, the time and the step. A
transition also gets its `Kind`, the elapsed time and the number of messages received. `out` receives the
bits of the time advance, and a hash of the state.
"""

from collections import deque
from dataclasses import dataclass

from verikernels._compiler.code import Code, Faults, Lookups, Static, Value, fitted
from verikernels._compiler.statements import Kinds, Translator, translate_body
from verikernels._compiler.value_types import LARGEST_INT
from verikernels.devs.problem.atomic import Atomic
from verikernels.devs.problem.layout import (
    Kind,
    Phase,
    Site,
    of_class,
)
from verikernels.devs.translation.class_checks import first_line, require_methods, require_nothing_idle
from verikernels.devs.translation.component import Component
from verikernels.devs.translation.extension import AtomicExtension

_ARGUMENTS = {
    "m": "const Memory &",
    "c": "Constants",
    "g": "Graph",
    "L": "const Layout &",
    "k": "int64",
    "now": "float64",
    "step": "int64",
    "kind": "int64",
    "elapsed": "float64",
    "n_received": "int64",
    "out": "int64 *",
}


@dataclass(frozen=True)
class Program:
    cpp: tuple[tuple[str, str], ...]
    """The (name, text) of each generated part that cuda/primitives.cuh includes."""
    python: tuple[str, ...]
    """A function called `act` for each class and `Phase`."""
    faults: tuple[str, ...]
    """The message, with its file and line, for each fault number after those of `Site`."""
    drawing: frozenset[int]
    """The classes that draw random numbers."""


Classes = list[tuple[type[Atomic], tuple[str, ...]]]
"""Atomic classes, each with the names of its leaves that are averaged over time."""
_RECENT = deque[tuple[Classes, Lookups, Program]](maxlen=32)


def translate(classes: Classes) -> Program:
    """Translate the classes. A recent result is reused unless a global or class attribute has changed."""
    for earlier, lookups, program in [*_RECENT]:
        if earlier == classes and lookups.hold():
            return program
    program = _translate(classes, lookups := Lookups())
    _RECENT.appendleft((classes, lookups, program))
    return program


def _translate(classes: Classes, lookups: Lookups) -> Program:
    faults = Faults(first=len(Site))
    names, typed = ", ".join(_ARGUMENTS), ", ".join(f"{kind} {name}" for name, kind in _ARGUMENTS.items())
    cpp, python, cases, drawing = [], [], [], set()
    for index, (cls, averaged) in enumerate(classes):
        for phase in Phase:
            code, name = _function(cls, index, averaged, phase, faults), f"{phase.name.lower()}_{index}"
            lookups.update(code.lookups)
            if code.draws:
                drawing.add(index)
            cpp.append(f"template <class Memory>\nPORTABLE int64 {name}({typed}) {{\n{code.cpp()}\n}}")
            python.append(f"def act({names}):\n{code.python()}\n")
            cases.append(f"  if (PHASE == Phase::{phase.name} && group == {index}) return {name}({names});")
    cpp += [
        f"template <int PHASE, class Memory>\nPORTABLE int64 act(int group, {typed}) {{",
        *cases,
        "  return 0;\n}",
    ]
    sizes = f"constexpr int N_CLASSES = {len(classes)}, N_LAYOUT = {of_class(len(classes), 0)};"
    included = (("sizes", sizes), ("functions", "\n".join(cpp)))
    return Program(included, tuple(python), faults.messages, frozenset(drawing))


def _function(cls: type[Atomic], index: int, averaged: tuple[str, ...], phase: Phase, faults: Faults) -> Code:
    def write(code: Code, kinds: Kinds) -> None:
        require_methods(cls, code)
        component = Component(code, cls, index, averaged)
        _write(Translator(code, AtomicExtension(component), kinds), component, phase)
        if phase == max(Phase):
            code.where = first_line(cls)
            require_nothing_idle(cls)

    return translate_body(write, lambda: Code(faults, first_line(cls)), cls.__name__)


def _write(translator: Translator, component: Component, phase: Phase) -> None:
    code = component.code
    cls = component.cls

    def call(method: str, *arguments: Value) -> Value:
        component.method = method
        return translator.inline(code.lookups.attribute(cls, method), Static(component), *arguments)

    if phase == Phase.EMIT:
        call("output")
    else:
        if phase == Phase.START:
            component.seed()
            call("start")
        elif code.lookups.attribute(cls, "confluent") is Atomic.confluent:
            component.integrate()
            with code.when(f"kind != {Kind.EXTERNAL}"):
                call("internal")
            with code.when(f"kind != {Kind.INTERNAL}"):
                call("external", component.time(f"pick(kind == {Kind.EXTERNAL}, elapsed, 0.0)"))
        else:
            component.integrate()
            for kind in (Kind.INTERNAL, Kind.EXTERNAL, Kind.CONFLUENT):
                with code.when(f"kind == {kind}"):
                    arguments = [component.time("elapsed")] if kind == Kind.EXTERNAL else []
                    call(kind.name.lower(), *arguments)
        advance = code.named(fitted(call("time_advance"), float, "the time advance")[0]).text
        if code.lookups.attribute(cls, "ticks"):
            is_late = f"({advance} > {LARGEST_INT}.0 - now and {advance} < 2 * {advance})"
            code.fail_if(
                f"floor({advance}) < {advance} or {is_late}",
                "with ticks = True, time must stay a whole number of up to 2**53",
            )
        else:
            component.clock_checks.check_transition(advance)
        code.set("out[0]", f"as_word({advance})")
        code.set("out[1]", component.digest())
    component.finish()
    code.emit("return 0")
