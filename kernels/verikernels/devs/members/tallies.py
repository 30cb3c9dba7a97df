"""A tally, in which a component records one value for each customer or other occasion."""

import math

from verikernels.devs.members.base import Member

NOT_FINITE = "a tally takes only finite numbers"


class Tally(Member):
    """Call `record` in a transition. `Coupled.tally` turns the values into outputs."""

    def __init__(self) -> None:
        super().__init__(float)
        self._new: list[float] = []

    def record(self, value: float) -> None:
        if not math.isfinite(value):
            raise ValueError(NOT_FINITE)
        self._new.append(float(value) + 0.0)
