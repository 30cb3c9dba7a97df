"""`verisweep.run` in a process that has called it before, as in a notebook."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import verisweep
from benchmarks.lifecycle import ORIGINAL
from benchmarks.parts import Row, Rows, Target, duration, part, require, within

KEPLER = str(Path(__file__).parents[1] / "examples" / "own_kernel" / "kepler.py")
_SMALL_MODEL = ORIGINAL | {"n_ages": 3, "n_assets": 8, "n_income": 2}
# Each study without its sweep, and the parameter that is swept between 0.5 and 1.
_CHEAP: dict[str, tuple[dict[str, Any], str]] = {
    "the example of a user's kernel": ({"kernel": KEPLER}, "mean_anomaly"),
    "a life-cycle model of 3 ages, with `verify_budget_s: 0`": (
        {"kernel": "lifecycle", "fixed": _SMALL_MODEL, "verify_budget_s": 0},
        "beta",
    ),
    "the same with the usual budget": ({"kernel": "lifecycle", "fixed": _SMALL_MODEL}, "beta"),
}


def timed_calls(study: dict[str, Any], swept: str, n_points: int, seed: int) -> Iterator[float]:
    """The seconds of each call, without end. All calls use one results folder, and bring new points."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        while True:
            sweep = [{"grid": {swept: rng.uniform(0.5, 1, n_points)}}]
            started = time.perf_counter()
            found = verisweep.run(study | {"sweep": sweep}, results=folder, backend="cpu", report=False)
            elapsed_s = time.perf_counter() - started
            require((found.verdict == "proved").sum() == n_points, "every point is proved")
            yield elapsed_s


@part("cpu", all_cores=True)
def from_python(seed: int) -> Rows:
    """Whole calls of `verisweep.run` without the report, from a dict to the dataset. Each call brings new
    points to the same results folder. The first two calls start the workers, and are not counted."""
    for work, (study, swept) in _CHEAP.items():
        seconds = statistics.median(itertools.islice(timed_calls(study, swept, 1000, seed), 2, 11))
        yield Row(f"1,000 points of {work}", seconds, None, (within(0.3, seconds),))
    rounds = [*itertools.islice(timed_calls({"kernel": KEPLER}, "mean_anomaly", 10, seed), 2, 1002)]
    first, last = statistics.median(rounds[:100]), statistics.median(rounds[-100:])
    target = Target("no slower at the end than 1.5 times the start", last <= 1.5 * first)
    note = f"{duration(first)} a call in the first hundred, and {duration(last)} in the last"
    yield Row("1,000 calls of 10 points of the user's kernel", sum(rounds), None, (target,), note)
