"""The shipped models against closed forms, published results and the built-in model."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root

from benchmarks.lifecycle_own_models import Original
from verikernels import Status, Verdict
from verikernels import lifecycle as lc


def assert_proved(found):
    assert np.all(found.status == Status.OK) and np.all(found.verdict == Verdict.PROVED), found.message


def closed_form(wealth, n_ages, beta, disutility, may_work):
    """The best of all dates of retirement, and of all sets of ages that save nothing."""
    best, weights = np.full_like(wealth, -np.inf), beta ** np.arange(n_ages)
    for n_working in range(n_ages if may_work else 1):
        cash = np.array([wealth, *(np.full_like(wealth, 20.0 * (k < n_working)) for k in range(n_ages - 1))])
        for is_cut in itertools.product((False, True), repeat=n_working):
            stretches = np.split(np.arange(n_ages), np.flatnonzero(is_cut) + 1)
            plan = np.vstack(
                [np.outer(weights[own] / weights[own].sum(), cash[own].sum(0)) for own in stretches]
            )
            is_funded = (np.cumsum(plan - cash, 0) <= 1e-9).all(0)
            value = weights @ np.log(plan) - disutility * weights[:n_working].sum()
            best = np.where(is_funded, np.maximum(best, value), best)
    return best


def test_retirement_meets_its_closed_form(solve, example):
    found = solve(example("retirement")(n_ages=5, disutility=[1, 0.1]))
    assert_proved(found)
    inside = (found.wealth_grid[0] >= 1) & (found.wealth_grid[0] <= 400)
    for row, age, retired in itertools.product(range(2), range(5), range(2)):
        expected = closed_form(found.wealth_grid[0, inside], 5 - age, 0.98, (1, 0.1)[row], not retired)
        # Linear interpolation errs by h² V'' / 8 at each age, and more where V has a kink.
        assert abs(found.value[row, age, inside, retired] - expected).max() < 4e-3


def test_the_closed_form_is_the_published_one(reference_file):
    path = reference_file("lifecycle/iskhakov2017/iskhakov_2017_five_periods__values_worker.csv")
    assert np.allclose(
        np.loadtxt(path, delimiter=",")[0], closed_form(np.linspace(1, 400, 100), 5, 0.98, 1, True)
    )


def test_retirement_with_taste_shocks_meets_dcegm(solve, example, reference_file):
    table = pd.read_csv(reference_file("lifecycle/iskhakov2017/ijrs_taste_shocks_reference.csv"))
    assert_proved(found := solve(example("retirement_tastes")(), keep="options"))
    for row in table[(table.lagged_choice == 0) & (table.wealth > 1)].itertuples():
        value, chance = (
            np.interp(row.wealth, found.wealth_grid, array[row.period, :, 0, 1])
            for array in (found.option_values, found.option_chances)
        )
        assert value == pytest.approx(row.value_work, abs=3e-4) and chance == pytest.approx(
            row.prob_work, abs=1e-3
        )
    # The table's retirees are wrong at low wealth, so theirs are held against the closed form.
    growth, wealth = (0.95 * 1.05) ** (1 / 1.95), found.wealth_grid[found.wealth_grid > 2]
    plan = growth ** np.arange(10)[:, None] * wealth / ((growth / 1.05) ** np.arange(10)).sum()
    expected = 0.95 ** np.arange(10) @ (plan**-0.95 - 1) / -0.95
    assert np.allclose(found.option_values[0, -len(wealth) :, 1, 0], expected, rtol=1e-3, atol=1e-3)


def equilibrium(solve, cls, start, gaps, **values):
    def excess(unknowns):
        excess.last = solve(
            cls(**values, **dict(zip(start, unknowns, strict=True))), keep=(), certify=False, moments=True
        )
        return [getattr(excess.last, f"population_{gap}_gap") for gap in gaps]

    found = root(excess, [*start.values()], options={"eps": 1e-10, "xtol": 1e-5})
    assert abs(found.fun).max() < 1e-5 and excess.last.status == Status.OK
    return found.x, excess.last


def test_fehr_and_kindermann_s_equilibrium(solve, example):
    """The figures are those that their program 11.1 prints with 801 points of assets."""
    start = {"r": 0.25, "income_tax": 0.2, "labour": 0.57}
    (r, tax, labour), found = equilibrium(solve, example("overlapping"), start, ("asset", "labour", "budget"))
    people = (1.01 ** (-5.0 * np.arange(12))).sum()
    ours = r, tax, people * labour, people * found.population_assets, people * found.population_consumption
    assert np.allclose(ours, [0.24926, 0.2086841, 5.33397, 6.02804, 4.75534], rtol=1e-3)
    assert found.welfare == pytest.approx(-19.618473, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "risk"),
    [
        ("none", {"low": 1.0, "high": 1.0}),
        ("symmetric", {}),
        ("asymmetric", {"low": 0.5, "high": 3.0, "low_stays": 0.9811, "high_stays": 0.9261}),
    ],
)
def test_conesa_and_krueger_s_table(solve, example, reference_file, case, risk):
    inputs = pd.read_csv(reference_file("lifecycle/olg_tables/conesa_krueger1999_inputs.csv"))
    table = pd.read_csv(reference_file("lifecycle/olg_tables/conesa_krueger1999_table5.csv"))
    people, cls, welfare = inputs.population.to_numpy(), example("social_security"), []
    profiles = {"efficiency": inputs.efficiency.fillna(0)[:66], "survival": [*people[1:66] / people[:65], 0]}

    def assert_between(found, column, digit, rate):
        """Between the paper and its replication, but for their rounding."""
        both = table[(table.case == case) & (table.replacement_rate == rate)][column]
        assert both.min() - digit / 2 <= found <= both.max() + digit / 2, (column, rate)

    for rate in (0.5, 0):
        start = {"r": 0.04, "labour": 0.6, "transfer": 0.04}
        gaps = "asset", "labour", "bequest"
        (r, _, _), found = equilibrium(solve, cls, start, gaps, replacement_rate=rate, **profiles, **risk)
        assert_between(100 * r, "r_percent", 0.1, rate)
        # Without risk or a pension we get 3.31 on any grid, where both have 3.30.
        assert_between(0.36 / (r + 0.06), "K_over_Y", 0.02 if (case, rate) == ("none", 0) else 0.01, rate)
        welfare.append(found.welfare)
    assert_between(100 * ((welfare[0] / welfare[1]) ** (1 / 0.42) - 1), "EV_percent", 0.1, 0)


def test_the_built_in_model_restated_on_its_grid(solve):
    settings = {"n_assets": 1500, "a_min": 0.1, "a_max": 4, "grid_curvature": 1, "tauchen_width": 1.5}
    expected, found = lc.solve(lc.Model(choice="grid", **settings), backend="cpu"), solve(Original())
    assert np.allclose(found.value, expected.value, rtol=1e-14, atol=0)
    assert found.welfare == pytest.approx(expected.welfare, 1e-14)


def test_the_built_in_model_restated_with_continuous_choices(solve, example):
    settings = {"n_ages": 40, "retirement_age": 30, "beta": 0.96, "r": 0.03, "w": 1, "pension": 0.4}
    model = lc.Model(**settings, n_income=5, rho=0.9, sigma_persistent=0.15, n_assets=1000)
    expected, found = lc.solve(model, backend="cpu", moments=True), solve(example("saving")(), moments=True)
    assert_proved(found)
    assert found.welfare == pytest.approx(expected.welfare, 1e-4)
    assert found.assets_gini == pytest.approx(expected.moments.wealth_gini, 2e-3)
    for name in ("mean_assets", "mean_consumption"):
        assert (
            abs(getattr(found, name) - getattr(expected.moments, name)).max()
            < 1e-3 * getattr(found, name).max()
        )
    assert np.allclose(found.assets_p50, expected.moments.assets_p50, atol=0.03)


def test_the_portfolio_against_hark(solve, example):
    hark = pytest.importorskip("HARK.ConsumptionSaving.ConsPortfolioModel")
    income = {"PermShkStd": [0.1], "TranShkStd": [0.2], "PermShkCount": 3, "TranShkCount": 3, "UnempPrb": 0.0}
    returns = {"Rfree": [1.02], "RiskyAvg": 1.07, "RiskyStd": 0.2, "RiskyCount": 3, "ShareCount": 101}
    life = {"cycles": 7, "CRRA": 8.0, "DiscFac": 0.9, "LivPrb": [1.0], "PermGroFac": [1.0]}
    agent = hark.PortfolioConsumerType(**income, **returns, **life, aXtraMax=40, aXtraCount=400)
    agent.solve()

    def shock(distribution):
        return lc.Shock(
            dict(zip(np.ravel(distribution.atoms).tolist(), distribution.pmv.tolist(), strict=True))
        )

    risky = agent.RiskyDstn[0] if isinstance(agent.RiskyDstn, list) else agent.RiskyDstn
    draws = {"growth": agent.PermShkDstn[0], "income": agent.TranShkDstn[0], "stocks": risky}
    cls = type("WithHarksNodes", (example("portfolio"),), {name: shock(own) for name, own in draws.items()})
    assert_proved(found := solve(cls(n_ages=8, sigma=8.0, n_cash=2000)))
    inside = (found.cash_grid > 1.5) & (found.cash_grid < 15)
    for age in range(7):
        cash, solution = found.cash_grid[inside], agent.solution[age]
        assert np.allclose(cash - found.policy_savings[age, inside], solution.cFuncAdj(cash), rtol=1e-3)
        assert np.allclose(found.policy_share[age, inside], solution.ShareFuncAdj(cash), atol=0.02)
    assert found.policy_share[0, inside].min() < 0.5
