import numpy as np

from verikernels import Status, Verdict
from verikernels._runtime.backends import to_backend


def test_arrays_compare_with_codes_where_they_lie(backend):
    codes = to_backend(np.array([0, 2, 4], np.int8), backend)
    assert (codes == Status.LIMIT).tolist() == [False, True, False]
    assert (codes <= Verdict.CHECKED).tolist() == [True, True, False]
    assert codes[2] == Verdict.FAILED and codes[0] != Verdict.FAILED
