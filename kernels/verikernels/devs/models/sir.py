"""Cadmium's Cell-DEVS epidemic: each cell has a population, in shares susceptible, infected and recovered."""

import math
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from verikernels import InputError, devs


class People(NamedTuple):
    p: int
    s: float
    i: float
    r: float


def to_thousandths(share: float) -> float:
    """Halves go away from zero, as in C++."""
    scaled = abs(share) * 1000
    whole = math.floor(scaled)
    rounded = (whole + (scaled - whole >= 0.5)) / 1000
    return rounded if share >= 0 else -rounded


class Sir(devs.Cell):
    most_pending = 1
    susc = devs.Parameter(0.8)
    vir = devs.Parameter(0.4)
    rec = devs.Parameter(0.2)
    infected_share = devs.Parameter(0.0)
    state = devs.State(People(100, 1, 0, 0))

    def start(self) -> None:
        if self.random() < self.infected_share:
            self.state = self.state._replace(s=0.9, i=0.1)

    def rule(self) -> People:
        p, s, i, r = self.state
        contacts = 0.0
        for other, vicinity in self.neighbors.latest():
            contacts += other.i * other.p * vicinity
        caught, healed = s * self.susc * min(1, self.vir * contacts / p), i * self.rec
        i, r = to_thousandths(i + caught - healed), to_thousandths(r + healed)
        return People(p, 1 - i - r, i, r)


def build(
    size: Annotated[
        int | None, Field(ge=1, le=8192, description="Cells along each side; 32 if absent")
    ] = None,
    infected_share: Annotated[
        float | None,
        Field(
            ge=0, le=1, description="A cell's chance to start at i = 0.1; 0.5 if absent, but 0 in a scenario"
        ),
    ] = None,
    scenario: Annotated[Path | None, Field(description="A Cadmium file, instead of a generated grid")] = None,
    susc: Annotated[
        float | None, Field(ge=0, le=1, description="Susceptibility; if absent, the scenario's or 0.8")
    ] = None,
    vir: Annotated[
        float | None, Field(ge=0, description="Virulence; if absent, the scenario's or 0.4")
    ] = None,
    rec: Annotated[
        float | None,
        Field(
            ge=0,
            le=1,
            description="Share of the infected who recover in a step; if absent, the scenario's or 0.2",
        ),
    ] = None,
) -> devs.Coupled:
    model, given = devs.Coupled(), {"susc": susc, "vir": vir, "rec": rec, "infected_share": infected_share}
    rates = {name: value for name, value in given.items() if value is not None}
    if scenario and size:
        raise InputError("size is for a generated grid, and scenario is set; remove one")
    if scenario:
        cells = devs.add_scenario(model, "cells", Sir, scenario, **rates)
    else:
        cell, side = Sir(**{"infected_share": 0.5} | rates), size or 32
        cells = devs.add_grid(model, "cells", cell, (side, side), [{"type": "moore", "vicinity": 1 / 9}])
    for name, share in (
        ("susceptible", cells.state.s),
        ("infected", cells.state.i),
        ("recovered", cells.state.r),
    ):
        model.observe(name, share, "mean", final=True)
    return model
