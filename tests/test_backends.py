import numpy as np
import pytest

from verikernels import InputError, Status, Verdict, devs, knapsack, lap, lifecycle, ranlux
from verikernels._runtime.backends import to_host


def test_a_mask_is_never_dropped():
    costs = np.ma.masked_equal([[1, 2], [3, 9]], 9)
    for call in (lambda: lap.solve(costs), lambda: knapsack.solve(costs[1], [1, 1], 2)):
        with pytest.raises(InputError, match="masked entries"):
            call()
    assert lap.solve(np.ma.masked_equal(costs.data, 0)).objective == 5


@pytest.mark.parametrize(
    "call",
    [
        lambda ragged: knapsack.solve([1, 2], [1, 1], 1, method="walk", seed=ragged),
        lambda ragged: knapsack.generate("circle", 3, instance_seed=ragged),
        lambda ragged: devs.solve(devs.build("gpt"), replicate=ragged),
        lambda ragged: lap.generate("uniform", 2, replicate=ragged),
        lambda ragged: lifecycle.Model(beta=ragged),
    ],
)
def test_a_ragged_list_is_named(call):
    with pytest.raises(InputError, match=r"\[2, 3\]"):
        call([1, [2, 3]])


class OnGpu:
    def __init__(self, number):
        self.number = number

    def __dlpack_device__(self):
        return 2, self.number


@pytest.mark.parametrize(
    "call",
    [
        lambda one, other: lap.solve([one, np.ones((2, 2)), other]),
        lambda one, other: lap.solve(one, warm_start=lap.Solution(*[other] * 5)),
        lambda one, other: knapsack.solve(one, other, 1),
        lambda one, other: knapsack.solve([knapsack.Instance(one, one), knapsack.Instance(one, other)]),
        lambda one, other: lifecycle.verify(
            lifecycle.Model(choice="grid"), lifecycle.Solution(one, one, other)
        ),
    ],
)
def test_arrays_on_two_gpus_are_refused(call):
    with pytest.raises(InputError, match=r"on the GPUs \[0, 1\]; move them"):
        call(OnGpu(1), OnGpu(0))


def test_every_solution_says_how_it_went(backend):
    for solution in (
        lifecycle.solve(lifecycle.Model(n_assets=20), backend=backend),
        lap.solve([[1.0, 2], [4, 3]], backend=backend),
        ranlux.solve(backend=backend),
        knapsack.solve([5, 4, 3], [1, 2, 3], 3, backend=backend),
        devs.solve(devs.build("gpt"), backend=backend),
    ):
        assert to_host(solution.status) == Status.OK
        assert to_host(solution.verdict) <= Verdict.CHECKED
        assert solution.backend == backend
