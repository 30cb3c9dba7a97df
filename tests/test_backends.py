import numpy as np
import pytest

from verikernels import InputError, knapsack, lap


def test_a_mask_is_never_dropped():
    costs = np.ma.masked_equal([[1, 2], [3, 9]], 9)
    for call in (lambda: lap.solve(costs), lambda: knapsack.solve(costs[1], [1, 1], 2)):
        with pytest.raises(InputError, match="masked entries"):
            call()
    assert lap.solve(np.ma.masked_equal(costs.data, 0)).objective == 5
