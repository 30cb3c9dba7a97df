"""Linear assignment on the costs of detectors, trackers and planners, beside torch-linear-assignment."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.lap import proved, scipy_objective
from benchmarks.parts import Rival, Row, Rows, UnavailableError, faster, part, require
from benchmarks.rivals import installed
from benchmarks.timing import median_s
from verikernels import lap
from verikernels._runtime.backends import to_host

GATE = 0.7
"""The most that a track and a detection may cost, as 1 - IoU."""


@dataclass(frozen=True)
class Work:
    costs: str
    count: int
    rows: int
    cols: int

    def __str__(self) -> str:
        shape = (
            f"{self.rows}²" if self.rows == self.cols else f"{self.rows} \N{MULTIPLICATION SIGN} {self.cols}"
        )
        return f"{self.costs}, {f'{self.count:,}' if self.count > 1 else 'one'} of {shape}"


TARGETED = [
    Work("matcher", 96, 900, 30),
    Work("matcher", 16, 300, 100),
    Work("matcher", 624, 300, 300),
    Work("geometric", 4096, 128, 128),
    Work("geometric", 256, 512, 512),
    Work("geometric", 1, 200, 200),
    Work("uniform", 16384, 32, 32),
    Work("uniform", 4096, 128, 128),
    Work("uniform", 512, 512, 512),
    Work("gated", 16, 60, 58),
    Work("gated", 4096, 60, 58),
    Work("gated", 256, 300, 290),
    Work("gated", 1, 1100, 1050),
]
FURTHER = [
    Work("clustered", 1024, 128, 128),
    Work("geometric", 4096, 64, 64),
    Work("geometric", 256, 300, 280),
    Work("low rank", 256, 256, 256),
    Work("cosine", 512, 256, 256),
]


def make_costs(work: Work, seed: int) -> Any:
    """Return a float32 tensor on the device."""
    import torch

    torch.manual_seed(seed)
    uniform, normal = (partial(draw, work.count, device="cuda") for draw in (torch.rand, torch.randn))
    sides = rows, cols = work.rows, work.cols

    def distances(first: Any, second: Any, power: int = 2) -> Any:
        return sum(
            (first[:, :, None, k] - second[:, None, :, k]).abs() ** power for k in range(first.shape[2])
        ) ** (1 / power)

    def gated() -> Any:
        # Square boxes cover half the picture. Each side sees its own nine tenths of them, a little displaced.
        size, centres = (0.5 / rows) ** 0.5, uniform(rows * 10 // 9, 2)
        seen = [
            centres.take_along_dim(uniform(centres.shape[1], 1).argsort(1)[:, :n], 1)
            + size / 10 * normal(n, 2)
            for n in sides
        ]
        overlap = (size - (seen[0][:, :, None] - seen[1][:, None]).abs()).clamp(min=0).prod(3)
        return 1 - overlap / (2 * size**2 - overlap)

    def clustered() -> Any:
        centres = uniform(6, 2)
        return distances(
            *(centres.take_along_dim((6 * uniform(n, 1)).long(), 1) + normal(n, 2) / 30 for n in sides)
        )

    def products(first: Any, second: Any) -> Any:
        return first @ second.mT

    makers: dict[str, Callable[[], Any]] = {
        "uniform": lambda: uniform(rows, cols),
        "matcher": lambda: 5 * distances(uniform(rows, 4), uniform(cols, 4), 1) - uniform(rows, cols),
        "geometric": lambda: distances(uniform(rows, 2), uniform(cols, 2)),
        "gated": gated,
        "clustered": clustered,
        "low rank": lambda: products(uniform(rows, 3), uniform(cols, 3)),
        "cosine": lambda: (
            1 - products(*(torch.nn.functional.normalize(normal(n, 128), dim=2) for n in sides))
        ),
    }
    return makers[work.costs]().contiguous()


@part("cuda")
def structured(seed: int) -> Rows:
    """The whole call on float32 torch tensors, ours with its certificate. "matcher" costs are 5 times the L1
    distance between uniform 4-vectors, less a uniform number. "geometric" ones are distances in the unit
    square, and "clustered" ones the same about six centres. "cosine" ones are between random vectors of 128
    numbers. "gated" frames have 1 - IoU under a `cost_limit` of 0.7; the rival has no limit, and gets them
    capped there beforehand. Every answer is proved and held against the rival's, and one against SciPy's."""
    if not (name := installed("torch-linear-assignment")):
        raise UnavailableError("needs torch and torch-linear-assignment")
    from torch_linear_assignment import batch_linear_assignment

    for work in TARGETED + FURTHER:
        costs, limit = make_costs(work, seed), GATE if work.costs == "gated" else None
        capped = costs if limit is None else costs.clamp(max=limit)
        solution, theirs = proved(costs, cost_limit=limit), batch_linear_assignment(capped)
        unmatched = min(work.rows, work.cols) - (to_host(solution.assignment) >= 0).sum(axis=1)
        ours = to_host(solution.objective) + (limit or 0) * unmatched
        taken = capped.double().gather(2, theirs.clamp(min=0)[..., None])[..., 0] * (theirs >= 0)
        require(np.allclose(ours, to_host(taken.sum(1)), rtol=1e-4, atol=1e-4), "the rival agrees")
        require(
            np.isclose(ours[-1], scipy_objective(to_host(capped[-1].double())), rtol=1e-7), "SciPy agrees"
        )
        seconds = median_s(partial(lap.solve, costs, cost_limit=limit), "cuda", 31)
        rival = Rival(name, median_s(partial(batch_linear_assignment, capped), "cuda", 7))
        yield Row(str(work), seconds, rival, faster(3, seconds, rival) if work in TARGETED else ())
