"""Reading large tables."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.parts import Rival, Row, Rows, part, require, within
from verikernels import lap

_SIDE = 2048


def _processor_s(call: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return statistics.median(times)


@part("cpu")
def matrices(seed: int) -> Rows:
    """`lap.read_costs` of a CSV file of 2,048 x 2,048 costs with row and column labels, in processor time.
    The rival is told where the labels are. Neither time includes importing pandas."""
    import pandas

    uniform = np.random.default_rng(seed).random((_SIDE, _SIDE))
    kinds = {
        "integers under 1,000": (1000 * uniform).astype(np.int64),
        "two decimals": (1000 * uniform).round(2),
        "all 17 digits": uniform,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "costs.csv")
        for kind, costs in kinds.items():
            pandas.DataFrame(costs).add_prefix("job ").add_prefix("crew ", axis=0).to_csv(path)
            require(np.array_equal(lap.read_costs(path), costs), "every cost is read back exactly")
            seconds = _processor_s(partial(lap.read_costs, path))
            rival = Rival("pandas.read_csv", _processor_s(partial(pandas.read_csv, path, index_col=0)))
            yield Row(f"{kind}, {path.stat().st_size / 1e6:.0f} MB", seconds, rival, (within(1, seconds),))
