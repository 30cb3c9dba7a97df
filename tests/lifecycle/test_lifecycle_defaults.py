"""Hard models with no numerical parameter set: the answer is right, or a limit whose remedy works."""

import pytest

from benchmarks.lifecycle_accuracy import LIFE
from verikernels import Status, Verdict
from verikernels._runtime.backends import to_host
from verikernels.lifecycle import Model, solve

USUAL = LIFE | {"r": 0.03, "beta": 0.96, "sigma": 2, "rho": 0.97, "sigma_persistent": 0.15}
USUAL |= {"initial_assets": 0}
LOW_FLOOR = USUAL | {"sigma": 4, "cash_floor": 0.001, "a_min": -3}


def proved(backend, **parameters):
    """Every array of a solution that must be ok and proved, and of its moments, on the host."""
    solution = solve(Model(**parameters), backend=backend, moments=True)
    assert (to_host(solution.status) == Status.OK).all()
    assert (to_host(solution.verdict) == Verdict.PROVED).all()
    fields = vars(solution) | vars(solution.moments)
    return {name: to_host(array) for name, array in fields.items() if name not in ("backend", "moments")}


@pytest.mark.parametrize("moments", [False, True])
def test_a_misplaced_edge_of_the_floor_is_a_limit(backend, moments):
    model = Model(**LOW_FLOOR | {"cash_floor": [-9, 0.001, 0.1, 0.001], "sigma": [4, 4, 4, 2]})
    with pytest.warns(UserWarning, match="in model 1, .*live on the cash_floor.*raise n_assets"):
        solution = solve(model, backend=backend, moments=moments)
    assert to_host(solution.status).tolist() == [Status.OK, Status.LIMIT, Status.OK, Status.OK]


@pytest.mark.parametrize(
    ("own", "welfare", "wealth"),
    [({}, -59.65, 9.21), ({"sigma": 5, "cash_floor": 0.01, "a_min": -1}, -187.28, 11.30)],
)
def test_more_points_cure_a_low_floor_with_debt(backend, own, welfare, wealth):
    """The expected numbers come from 10,000 points."""
    found = proved(backend, **LOW_FLOOR | own, n_assets=600)
    assert found["welfare"] == pytest.approx(welfare, rel=2e-3)
    assert found["wealth_to_income"] == pytest.approx(wealth, rel=2e-3)


def test_wealth_that_depends_on_the_grid_is_a_limit_though_welfare_does_not(backend):
    """These households live on the floor when young, and hardly care at which age they leave it."""
    parameters = LOW_FLOOR | {"a_min": -10, "beta": 0.928, "sigma": 5, "r": 0.054, "n_income": 1}
    parameters |= {"sigma_transitory": 0.2, "n_transitory": 3, "bequest_weight": 1, "bequest_shift": 3}
    with pytest.warns(UserWarning, match=r"welfare as 0\.0.% .* raise n_assets"):
        solve(Model(**parameters), backend=backend)
    assert proved(backend, **parameters, n_assets=600)["wealth_to_income"] == pytest.approx(3.481, rel=1e-3)
