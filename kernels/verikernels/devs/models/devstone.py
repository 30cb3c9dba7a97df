"""DEVStone (Glinsky and Wainer, 2005): nested models that do nothing but pass messages on."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from verikernels import devs


class Seeder(devs.Atomic):
    has_sent = devs.State(False)
    out = devs.Output(int)

    def time_advance(self) -> float:
        return math.inf if self.has_sent else 0

    def output(self) -> None:
        self.out.send(0)

    def internal(self) -> None:
        self.has_sent = True


class Stone(devs.Atomic):
    is_active = devs.State(False)
    internal_calls = devs.Count(0)
    external_calls = devs.Count(0)
    events = devs.Count(0)
    inp = devs.Input(int)
    out = devs.Output(int)

    def time_advance(self) -> float:
        return 0 if self.is_active else math.inf

    def output(self) -> None:
        self.out.send(0)

    def internal(self) -> None:
        self.is_active = False
        self.internal_calls += 1

    def external(self, elapsed: float) -> None:
        self.is_active = True
        self.external_calls += 1
        self.events += len(self.inp)


def stones(model: devs.Coupled, count: int) -> Any:
    part = model.add("stones", Stone(), count)
    for name in ("internal_calls", "external_calls", "events"):
        model.observe(name, getattr(part, name))
    return part


def level(topology: str, width: int, inner: devs.Coupled | None) -> devs.Coupled:
    model, n = devs.Coupled(), width - 1
    inp, inp2 = model.input("inp", int), model.input("inp2", int)
    out, out2 = model.output("out", int), model.output("out2", int)
    if inner is None:
        core = stones(model, 1)
        model.connect(inp, core.inp)
        model.connect(core.out, out)
        return model
    child = model.add("level", inner)
    model.connect(inp, child.inp)
    model.connect(child.out, out)
    if topology == "HOmod":
        starts = np.cumsum([0, n, *range(n, 0, -1)])
        part = stones(model, int(starts[-1]))
        model.connect(inp2, part.inp[np.r_[:n, starts[1:-1]]])
        model.connect(part.out[:n], child.inp2)
        model.connect(part.out[n : 2 * n, None], part.inp[:n])
        rest = np.arange(2 * n, starts[-1])
        row = np.searchsorted(starts, rest, "right") - 1
        model.connect(part.out[rest], part.inp[rest - starts[row] + starts[row - 1] + 1])
        return model
    part = stones(model, n)
    model.connect(inp2 if topology == "HO" else inp, part.inp)
    if topology != "LI":
        model.connect(part.out[:-1], part.inp[1:])
    if topology == "HO":
        model.connect(inp, child.inp2)
        model.connect(part.out, out2)
    return model


def build(
    topology: Annotated[
        Literal["LI", "HI", "HO", "HOmod"], Field(description="The couplings in a level")
    ] = "LI",
    width: Annotated[int, Field(ge=1, le=10**4, description="Components side by side in a level")] = 10,
    depth: Annotated[int, Field(ge=1, le=10**4, description="Levels, one inside another")] = 10,
) -> devs.Coupled:
    inner = level(topology, width, None)
    for _ in range(depth - 1):
        inner = level(topology, width, inner)
    model = devs.Coupled()
    seeder, top = model.add("seeder", Seeder()), model.add("level", inner)
    model.connect(seeder.out, top.inp)
    model.connect(seeder.out, top.inp2)
    return model
