"""The recheck of stored answers to generated problems, whose matrices it makes one at a time."""

from typing import get_args

import numpy as np
import pytest

from verikernels import Verdict, lap
from verikernels.lap import kernel
from verikernels.lap.parameters import Family, Parameters
from verikernels.parameters import checked_column, describe


@pytest.mark.parametrize(("rows", "cols", "maximize"), [(19, 19, False), (9, 30, True), (30, 9, False)])
@pytest.mark.parametrize("family", get_args(Family))
def test_it_finds_the_faults_that_the_whole_batch_shows(monkeypatch, family, rows, cols, maximize):
    given = {"family": family, "n_rows": rows, "n_cols": cols, "maximize": maximize, "seed": 5}
    points = {name: checked_column(Parameters, name, [given.get(name)] * 12) for name in describe(Parameters)}
    points["replicate"] = np.arange(12)
    outputs = kernel.KERNEL.solve(points, frozenset(kernel.KERNEL.outputs), "cpu").outputs
    stored = {name: outputs[name].astype(output.dtype) for name, output in kernel.KERNEL.outputs.items()}
    assert kernel.KERNEL.recheck(points, stored) == {}
    stored["row_duals"][1, -1] += 1
    stored["col_duals"][3, -1] -= 1
    stored["col_duals"][5, 0] = np.nan
    stored["assignment"][7, 0] = cols
    stored["objective"][9] += 1
    stored["objective"][11] = np.inf
    faults = kernel.KERNEL.recheck(points, stored)
    assert [*faults] == [1, 3, 5, 7, 9, 11]
    monkeypatch.setattr(kernel, "_MOST_CACHED_ENTRIES", 0)
    assert kernel.KERNEL.recheck(points, stored) == faults


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_a_cheaper_entry_is_measured_in_every_column(dtype):
    costs = np.full((21, 21, 21), 5, dtype)
    solution = lap.solve(costs)
    at = np.arange(21)
    costs[at, (at + 1) % 21, at] = 2
    certificate = lap.verify(costs, solution)
    assert (certificate.verdict == Verdict.FAILED).all() and (certificate.duality_gap == 3).all()
