"""Linear assignment on the CPU, against lapx and SciPy in the same run."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numba
import numpy as np
import scipy.optimize

from benchmarks.parts import Rival, Row, Rows, UnavailableError, duration, faster, part, require
from benchmarks.rivals import installed
from verikernels import Verdict, lap
from verikernels._runtime.backends import Array

Work = tuple[str, int, int, int]
"""The kind of costs, the number of problems, and their rows and columns."""
Call = Callable[[], Any]

GATE = 0.7
"""The cost limit of the tracking frames."""
BATCHES: list[Work] = [
    ("matcher", 24, 900, 30),
    ("matcher", 16, 300, 100),
    ("matcher", 4, 300, 300),
    ("geometric", 1024, 16, 16),
    ("geometric", 32, 128, 128),
    ("geometric", 2, 512, 512),
    ("geometric", 32, 100, 200),
    ("uniform", 8192, 8, 8),
    ("uniform", 1024, 32, 32),
    ("uniform", 64, 128, 128),
    ("uniform", 4, 512, 512),
    ("integer", 256, 64, 64),
    ("integer", 4, 512, 512),
    ("tracking", 1024, 20, 22),
    ("tracking", 32, 200, 220),
]
LARGE: list[Work] = [
    ("uniform", 1, 2048, 2048),
    ("integer", 1, 2048, 2048),
    ("geometric", 1, 1536, 1536),
    ("matcher", 1, 4000, 500),
    ("tracking", 1, 2000, 2100),
    ("low_rank", 1, 768, 768),
    ("machol_wien", 1, 512, 512),
]


def costs_of(kind: str, count: int, rows: int, cols: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    if kind == "matcher":
        first, second = (rng.random((4, count, *shape), np.float32) for shape in ((rows, 1), (1, cols)))
        distance = sum(abs(a - b) for a, b in zip(first, second, strict=True))
        return 5 * distance - rng.random((count, rows, cols), np.float32)
    if kind == "tracking":
        # Unit boxes, one to four units of area. Nine in ten are seen again, a little aside.
        side = 2 * max(rows, cols) ** 0.5
        tracks, seen = (side * rng.random((2, count, n)) for n in (rows, cols))
        kept = min(rows, cols) * 9 // 10
        seen[..., :kept] = tracks[..., :kept] + rng.normal(0, 0.15, (2, count, kept))
        apart = abs(tracks[..., None] - seen[..., None, rng.permutation(cols)])
        overlap = np.maximum(1 - apart, 0).prod(axis=0)
        return np.ascontiguousarray(1 - overlap / (2 - overlap))
    return lap.generate(kind, rows, cols, seed=seed, replicate=np.arange(count), backend="cpu")


def in_turn(calls: Mapping[str, Call], rounds: int, repeats: int = 1) -> dict[str, float]:
    """Return each call's median time. They take turns, so that a busy spell slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            started = time.perf_counter()
            for _ in range(repeats):
                call()
            times[name].append((time.perf_counter() - started) / repeats)
    return {name: statistics.median(found) for name, found in times.items()}


def lapx_module() -> tuple[Any, str]:
    if not (name := installed("lapx")):
        raise UnavailableError("lapx is not installed")
    import lap as lapx

    return lapx, name


def scipy_objectives(costs: Array, limit: float | None) -> list[float]:
    """Under a limit, SciPy solves the capped costs, and the pairs at the limit are dropped."""
    found = []
    for matrix in costs:
        chosen = matrix[
            scipy.optimize.linear_sum_assignment(matrix if limit is None else matrix.clip(max=limit))
        ]
        found.append((chosen if limit is None else chosen[chosen < limit]).sum(dtype=float))
    return found


def compared(work: Iterable[Work], seed: int, threads: int, rounds: int) -> Rows:
    lapx, name = lapx_module()
    for kind, count, rows, cols in work:
        costs, limit = costs_of(kind, count, rows, cols, seed), GATE if kind == "tracking" else None
        ours = partial(lap.solve, costs, cost_limit=limit)
        solution = ours()
        require((solution.verdict == Verdict.PROVED).all(), "every answer is proved")
        options = {"extend_cost": rows != cols, "cost_limit": limit or np.inf, "n_threads": threads}
        # The older solvers pad to a square, which takes them many times longer.
        solvers = ["lapjvr_batch", "lapjvh_batch"] + ["lapjvx_batch"] * (rows == cols and count > 1)
        rivals: dict[str, Call] = {
            f"{name} `{solver}`": partial(
                lambda f, *a, **k: f(*a, **k)[0], getattr(lapx, solver), costs, **options
            )
            for solver in solvers
        }
        if threads == 1:
            rivals[installed("scipy", "SciPy")] = partial(scipy_objectives, costs, limit)
        for rival, call in rivals.items():
            require(np.allclose(call(), solution.objective, rtol=1e-6), f"{rival} agrees")
        times = in_turn({"ours": ours, **rivals}, rounds)
        seconds, best = times.pop("ours"), Rival(*min(times.items(), key=lambda item: item[1]))
        shape = f"{rows:,}²" if rows == cols else f"{rows:,} by {cols:,}"
        note = f"SciPy takes {duration(list(times.values())[-1])}" if threads == 1 else ""
        label = f"{kind}, {count:,} of {shape}" if count > 1 else f"{kind}, {shape}"
        yield Row(label, seconds, best, faster(1, seconds, best), note)


@part("cpu")
def cpu(seed: int) -> Rows:
    """The whole call of `solve`, with its certificate. The rival is the fastest of SciPy and lapx's batch
    functions on one thread, and must agree on every objective. Matcher costs are float32: 5 times the L1
    distance between uniform 4-vectors, less a uniform number. Tracking costs are 1 - IoU of moving boxes,
    under a `cost_limit` of 0.7. The others are the generated families."""
    yield from compared(BATCHES, seed, 1, 5)


@part("cpu")
def cpu_large(seed: int) -> Rows:
    """The same for single large problems."""
    yield from compared(LARGE, seed, 1, 1)


@part("cpu", all_cores=True)
def cpu_threads(seed: int) -> Rows:
    """The same on all cores, with as many threads for lapx, and batches that are longer by that factor."""
    threads = numba.get_num_threads()
    yield from compared([(kind, count * threads, n, m) for kind, count, n, m in BATCHES], seed, threads, 5)


@part("cpu")
def frame(seed: int) -> Rows:
    """One call of `solve` for one tracking frame of 20 by 22, with its certificate, as the mean over 50
    frames. The rival is lapx's `lapjv`. Neither lapx nor SciPy proves its answer."""
    lapx, name = lapx_module()
    frames = list(costs_of("tracking", 50, 20, 22, seed))
    for limit in (None, GATE):
        options = {"extend_cost": True, "cost_limit": limit or np.inf}
        solvers: dict[str, Callable[[Array], Any]] = {
            "ours": partial(lap.solve, cost_limit=limit),
            "lapjv": partial(lapx.lapjv, **options),
            "lapjvr": partial(lapx.lapjvr, **options),
        }
        if limit is None:
            solvers["SciPy"] = scipy.optimize.linear_sum_assignment
        else:
            solvers["ours with a cost for each row"] = partial(
                lap.solve, unmatched_row_cost=np.full(20, limit)
            )
        for costs in frames:
            solution = solvers["ours"](costs)
            require(solution.verdict == Verdict.PROVED, "every answer is proved")
            require(np.isclose(solution.objective, solvers["lapjv"](costs)[0], rtol=1e-12), "lapx agrees")
        calls = {key: partial(lambda f: list(map(f, frames)), solver) for key, solver in solvers.items()}
        times = {key: seconds / len(frames) for key, seconds in in_turn(calls, 51, 2).items()}
        seconds, rival = times.pop("ours"), Rival(f"{name} `lapjv`", times.pop("lapjv"))
        note = "; ".join(f"{key} takes {duration(other)}" for key, other in times.items())
        work = "no limit" if limit is None else f"`cost_limit={limit}`"
        yield Row(work, seconds, rival, faster(1, seconds, rival), note)
