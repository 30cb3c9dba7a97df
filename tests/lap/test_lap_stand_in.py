"""`lap.linear_sum_assignment` against SciPy's: under SciPy's own tests, and on odd inputs."""

import collections
import decimal
import importlib.util
import itertools
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse

from verikernels import Verdict, lap

COSTS = np.array([[4, 1, 3], [2, 0, 5], [3, 2, 2]])
FRAME = pd.DataFrame(COSTS)


def test_scipys_own_tests(monkeypatch):
    """They import the function by name, so ours is put in its place while their module loads."""
    if not (spec := importlib.util.find_spec("scipy.optimize.tests.test_linear_assignment")):
        pytest.skip("SciPy was installed without its tests")
    monkeypatch.setattr(scipy.optimize, "linear_sum_assignment", lap.linear_sum_assignment)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.linear_sum_assignment is lap.linear_sum_assignment
    n_run = 0
    for test in (value for name, value in vars(module).items() if name.startswith("test_")):
        axes = []
        for names, cases in (
            mark.args for mark in getattr(test, "pytestmark", []) if mark.name == "parametrize"
        ):
            keys = names.replace(" ", "").split(",")
            axes.append([dict(zip(keys, case if keys[1:] else [case], strict=True)) for case in cases])
        for case in itertools.product(*axes):
            test(**collections.ChainMap(*case))
            n_run += 1
    assert n_run >= 20


class ArrayLike:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


ODD = {
    **{
        f"array of {kind}": COSTS.astype(kind)
        for kind in ["g", "D", "O", "U1", "S1", "m8[s]", ">f8", ">i4", "f2"]
    },
    **{f"rows of {kind}": list(COSTS.astype(kind)) for kind in ["g", "O", "U1", "u8"]},
    **{
        f"frame of {kind}": FRAME.astype(kind)
        for kind in ["Int64", "UInt8", "Float32", "str", "O", "category"]
    },
    "frame with a gap": pd.DataFrame([[1, None], [2, 3]]).astype("Int64"),
    "frame with telling names": pd.DataFrame({"toarray": [True, False], "dtype": [1.5, 0.2]}),
    "series": pd.Series([1, 2]),
    "uint64 sentinels": np.uint64([[2**64 - 1, 1, 5], [2, 1, 2**64 - 1]]),
    "int64 sentinels": np.array([[-(2**63), 1, 4], [1, 2, 2**63 - 1]]),
    "float sentinels": [[1.7e308, 1, 3], [2, 1, 1.7e308]],
    "long integers": [[10**30, 1], [-1, 2]],
    "too long an integer": [[10**400]],
    "fractions": [[decimal.Decimal(1), 2], [Fraction(1, 3), 4]],
    "a word": [["a"]],
    "complex list": [[1j]],
    "a None": [[None, 1], [1, 2]],
    "masked": np.ma.masked_equal(COSTS, 0),
    "records": np.zeros((2, 2), [("a", float)]),
    "ragged": [[1, 2], [3]],
    "empty list": [],
    "empty row": [[]],
    "empty objects": np.empty((0, 2), object),
    "number": 3,
    "None": None,
    "dict": {1: 2},
    "ranges": [range(3), range(3, 0, -1)],
    "deque": collections.deque(COSTS.tolist()),
    "memoryview": memoryview(COSTS),
    "array-like": ArrayLike(COSTS),
    "complex array-like": ArrayLike(COSTS * 1j),
    "sparse": scipy.sparse.csr_array(COSTS),
    "batch": [COSTS, COSTS],
    "read-only view": np.broadcast_to(COSTS.T, (3, 3))[::-1],
    "infinities": [[-np.inf, 1], [1, np.inf]],
}


def outcome(function, costs, maximize):
    try:
        with warnings.catch_warnings(action="ignore"):
            rows, cols = function(cost_matrix=costs, maximize=maximize)
    except (TypeError, ValueError, OverflowError) as error:
        return [isinstance(error, kind) for kind in (TypeError, ValueError, OverflowError)]
    return rows.tolist(), cols.tolist(), rows.dtype, cols.dtype


@pytest.mark.parametrize("name", ODD)
def test_odd_inputs_end_as_in_scipy(name):
    for maximize in (None, "yes"):
        expected = outcome(scipy.optimize.linear_sum_assignment, ODD[name], maximize)
        assert outcome(lap.linear_sum_assignment, ODD[name], maximize) == expected


def test_solve_keeps_a_nullable_frame_exact():
    found = lap.solve((FRAME + 2**60).astype("Int64"))
    assert (found.objective, found.verdict) == (3 * 2**60 + 5, Verdict.PROVED)


@pytest.mark.gpu
def test_odd_arrays_on_the_device():
    cupy = pytest.importorskip("cupy")
    for name in ("uint64 sentinels", "int64 sentinels", "array of D", "array of f2"):
        expected = outcome(scipy.optimize.linear_sum_assignment, ODD[name], False)
        assert outcome(lap.linear_sum_assignment, cupy.asarray(ODD[name]), False) == expected
