"""The example `hours` against program 10.2 of Fehr and Kindermann (2018).

Their printed profiles carry the error of their 201 points of assets, which is 0.10% of the peak of assets. So
a solver of the Euler equation stands between. On their grid it gives their digits, and on a finer one ours.
"""

import numpy as np
import pandas as pd
import pytest

from verikernels import Verdict
from verikernels.lifecycle.problem.income import rouwenhorst

COLUMNS = {"consumption": 1, "hours": 2, "earnings": 3, "assets": 6, "value": 10}
NU, GROSS_RETURN, BETA = 0.335, 1.04, 0.98
CHAIN = rouwenhorst(7, np.array([0.985]), np.sqrt([0.022]))
LUCK, TRANSITION = CHAIN.log_income[0], CHAIN.transition[0]

pytestmark = pytest.mark.slow


@pytest.fixture
def profiles(reference_file):
    inputs = pd.read_csv(reference_file("lifecycle/fehr_kindermann/prog10_inputs.csv"))
    return {"efficiency": inputs.eff.fillna(0).to_numpy()[:80], "survival": [*inputs.psi[1:80], 0]}


@pytest.fixture
def printed(reference_file):
    path = reference_file("lifecycle/fehr_kindermann/prog10_02.txt")
    return np.loadtxt(path, skiprows=1, max_rows=80)[:, [*COLUMNS.values()]]


def spending(cash, wage):
    """Consumption, hours and their composite, by the first-order condition for hours."""
    hours = np.clip(NU - (1 - NU) * cash / wage, 0, 1 - 1e-10) if wage.any() else np.zeros_like(cash)
    consumption = np.maximum(cash + wage * hours, 1e-10)
    return consumption, hours, consumption**NU * (1 - hours) ** (1 - NU)


def euler_policies(assets, efficiency, survival):
    """From the last age down. What is interpolated is made nearly linear first, as in their program."""
    wages = np.exp(np.sqrt(0.242) * np.array([-1, 1])[:, None, None] + LUCK[:, None])
    pension = 0.5 * 0.33 * efficiency[efficiency > 0].mean()
    marginal = later = np.ones((2, 7, len(assets)))

    def at(savings, table):
        rows = zip(savings.reshape(14, -1), table.reshape(14, -1), strict=True)
        return np.reshape([np.interp(x, assets, y) for x, y in rows], savings.shape)

    for own, alive in zip(efficiency[::-1], survival[::-1], strict=True):
        cash, wage = GROSS_RETURN * assets + pension * (own == 0), own * wages
        savings, step = np.zeros_like(later), 512.0
        for _ in range(40 if alive else 0):
            step /= 2
            consumption, _, composite = spending(cash - savings - step, wage)
            tomorrow = GROSS_RETURN * BETA * alive * at(savings + step, marginal**-0.5) ** -2
            savings += step * (NU / composite / consumption < tomorrow)
        consumption, hours, composite = spending(cash - savings, wage)
        value = -1 / composite + BETA * alive / at(savings, 1 / later)
        marginal, later = TRANSITION @ (NU / composite / consumption), TRANSITION @ value
        yield savings, (consumption, hours, wage * hours, assets, value)


def euler_means(n_cells, efficiency, survival):
    """By age and column. With 200 cells the grid is theirs."""
    assets = 200 * (1.05 ** np.linspace(0, 200, n_cells + 1) - 1) / (1.05**200 - 1)
    mass, means = np.zeros((2, 7, len(assets))), []
    mass[:, 3, 0], (ability, luck, _) = 0.5, np.indices(mass.shape)
    for savings, observed in reversed([*euler_policies(assets, efficiency, survival)]):
        means.append([(mass * one).sum() for one in observed])
        place = np.interp(savings, assets, np.arange(len(assets)))
        cell, moved = np.minimum(place.astype(int), n_cells - 1), np.zeros_like(mass)
        np.add.at(moved, (ability, luck, cell), mass * (cell + 1 - place))
        np.add.at(moved, (ability, luck, cell + 1), mass * (place - cell))
        mass = TRANSITION.T @ moved
    return np.array(means)


def gap(found, expected):
    """The largest, as a share of its profile's peak."""
    return (abs(found - expected) / abs(expected).max(axis=0)).max()


def test_the_euler_equation_on_their_grid_gives_their_digits(profiles, printed):
    assert abs(euler_means(200, **profiles) - printed).max() < 2e-6


def test_we_meet_their_model_more_closely_than_their_grid_does(solve, example, profiles, printed):
    found = solve(example("hours")(**profiles, n_assets=1000), keep=())
    ours, fine = (
        np.transpose([getattr(found, f"mean_{name}") for name in COLUMNS]),
        euler_means(1600, **profiles),
    )
    assert found.verdict == Verdict.PROVED
    assert gap(ours, fine) < 4e-4 and 1e-3 < gap(fine, printed) < 1.05e-3 and gap(ours, printed) < 1.1e-3
