"""The distribution and its moments in NumPy, from their definitions. Arrays are (age, asset, income)."""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.lifecycle.problem.moments import BY_AGE, QUANTILE_SLACK, QUANTILES, RARE
from verikernels.lifecycle.verify.reference import BruteForce

_TIE = 1e-12


def distribution(brute: BruteForce, policy: Array) -> Array:
    mass = np.zeros(policy.shape)
    mass[0] = brute.birth_weights()
    incomes = np.arange(brute.n_income)
    for age in range(brute.n_ages - 1):
        moved = np.zeros(policy.shape[1:])
        np.add.at(moved, (policy[age], incomes), np.where(policy[age] >= 0, mass[age], 0))
        mass[age + 1] = np.einsum("jk,kl->jl", moved, brute.transition(age))
    return mass


def moments(brute: BruteForce, policy: Array, mass: Array) -> dict[str, Array]:
    ages, alive, grid = range(brute.n_ages), brute.ages["alive"], brute.grid
    cash, own = np.array([*map(brute.cash, ages)]), np.array([*map(brute.own_means, ages)])
    consumption, at_limit = cash - grid[policy], policy == brute.ages["first_choice"][:, None, None]
    by_age, scalars = means_and_shares(brute, consumption, at_limit, mass)

    population = mass * (alive / alive.sum())[:, None, None]
    below = population.sum(axis=(0, 2)).cumsum()
    errors = _euler_errors(brute, policy, consumption, cash == own)
    is_interior = ~at_limit & (policy < len(grid) - 1)
    counted = (mass >= RARE) & (alive > 0)[:, None, None] & is_interior & np.isfinite(errors)
    for name, level in QUANTILES.items():
        scalars[name] = grid[np.searchsorted(below[:-1], level - QUANTILE_SLACK)]
    scalars["wealth_to_income"] = wealth_to_income(brute, by_age)
    scalars["euler_error_mean"] = _ratio(population[counted] @ errors[counted], population[counted].sum())
    scalars["euler_error_max"] = errors[counted].max(initial=0)
    return without_stranded(brute, by_age, scalars, ((mass > 0) & (policy < 0)).any(axis=(1, 2)))


def means_and_shares(
    brute: BruteForce, consumption: Array, at_limit: Array, mass: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the moments by age and the scalars that both kinds of choice define alike."""
    ages, alive, grid = range(brute.n_ages), brute.ages["alive"], brute.grid
    transfers = np.array([brute.cash(age) - brute.own_means(age) for age in ages])
    quantities = (grid[:, None], consumption, np.array([*map(brute.income, ages)])[:, None], transfers)
    by_age = {name: (mass * x).sum(axis=(1, 2)) for name, x in zip(BY_AGE, quantities, strict=True)}

    population = mass * (alive / alive.sum())[:, None, None]
    shares = population.sum(axis=(0, 2))
    below, held = shares.cumsum(), shares * grid
    poorer, richer = np.append(0, below[:-1]), np.append(shares[:0:-1].cumsum()[::-1], 0)
    return by_age, {
        # Each household's wealth, times the share that is poorer less the share that is richer.
        "wealth_gini": _ratio((held * (poorer - richer)).sum(), abs(held.sum())),
        "share_at_top": shares[-1],
        "share_constrained": _ratio(population[:-1][at_limit[:-1]].sum(), population[:-1].sum()),
    }


def wealth_to_income(brute: BruteForce, by_age: dict[str, Array]) -> float:
    return _ratio(brute.ages["alive"] @ by_age["mean_assets"], brute.ages["alive"] @ by_age["mean_income"])


def without_stranded(
    brute: BruteForce, by_age: dict[str, Array], scalars: dict[str, Array], stranded: Array
) -> dict[str, Array]:
    """Join the moments, with NaN from the first age at which anyone is `stranded` without a choice."""
    if stranded.any():
        age = stranded.argmax()
        for means in by_age.values():
            means[age:] = np.nan
        if brute.ages["alive"][age] > 0:
            scalars = dict.fromkeys(scalars, np.nan)
    return by_age | scalars


def tied_mass(brute: BruteForce, value: Array, policy: Array, mass: Array) -> float:
    """Sum, over ages, the share of households whose choice ties with its neighbour to within rounding."""
    total, incomes = 0.0, np.arange(brute.n_income)
    for age in range(brute.n_ages):
        future = brute.future(age, value[age + 1] if age + 1 < brute.n_ages else None)
        margin = _TIE * np.maximum(abs(value[age]), brute.household["sigma"] == 1)
        for rival in (np.clip(policy[age] + side, 0, brute.n_assets - 1) for side in (-1, 1)):
            worth = brute.utility(brute.cash(age) - brute.grid[rival]) + future[rival, incomes]
            total += mass[age][
                (policy[age] >= 0) & (rival != policy[age]) & (worth >= value[age] - margin)
            ].sum()
    return total


def _ratio(above: float, below: float) -> float:
    with np.errstate(all="ignore"):
        return np.divide(above, below) if above else 0.0


def _euler_errors(brute: BruteForce, policy: Array, consumption: Array, above_floor: Array) -> Array:
    """|1 - c* / c| in every state, where c* meets the Euler equation. Not finite where no c* does."""
    household, errors = brute.household, np.full(policy.shape, np.inf)
    sigma = household["sigma"]
    if sigma == 0:
        return errors
    with np.errstate(all="ignore"):
        marginal = np.where(above_floor & (policy >= 0), consumption**-sigma, 0)
        for age, now in enumerate(brute.ages):
            worth = np.zeros(policy.shape[1:])
            if now["survival"] != 0:
                expected = np.einsum("jl,kl->jk", marginal[age + 1], brute.transition(age))
                worth += now["survival"] * household["gross_return"] * expected
            if now["bequest_weight"] != 0:
                worth += now["bequest_weight"] * (brute.grid[:, None] + household["bequest_shift"]) ** -sigma
            chosen = household["beta"] * np.take_along_axis(worth, policy[age], axis=0)
            errors[age] = np.where(
                chosen < np.inf, abs(1 - chosen ** (-1 / sigma) / consumption[age]), np.inf
            )
    return errors
