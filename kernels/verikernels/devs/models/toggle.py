"""Trabes's benchmark: cells that all send, count and flip at every step."""

from typing import Annotated

from pydantic import Field

from verikernels import devs

ENDLESS = True


class Toggle(devs.Atomic):
    is_on = devs.State(False)
    n_received = devs.Count(0)
    neighbors = devs.Input(bool)
    published = devs.Output(bool)

    def time_advance(self) -> float:
        return 1

    def output(self) -> None:
        self.published.send(self.is_on)

    def internal(self) -> None:
        self.is_on = not self.is_on

    def external(self, elapsed: float) -> None:
        self.is_on = not self.is_on
        self.n_received += len(self.neighbors)

    def confluent(self) -> None:
        self.external(0)


def build(
    size: Annotated[int, Field(ge=1, le=8192, description="Cells along each side")] = 32,
) -> devs.Coupled:
    model = devs.Coupled()
    cells = devs.add_grid(model, "cells", Toggle(), (size, size))
    model.observe("n_on", cells.is_on)
    model.observe("n_received", cells.n_received)
    return model
