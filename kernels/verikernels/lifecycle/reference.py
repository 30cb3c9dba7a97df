"""Brute force in NumPy: every choice in every state, with no use of monotonicity."""

import numpy as np

from verikernels.backends import Array
from verikernels.lifecycle.model import Model

_BLOCK_CELLS = 2**15
_KEPT_CELLS = 2**26


class BruteForce:
    """The Bellman equation of one model. Arrays are (asset, income)."""

    def __init__(self, model: Model) -> None:
        (self.household,) = model._tables.households
        self.n_ages, self.n_assets, self.n_income = model.shape
        self.grid, self.transition, self.stationary = model.asset_grid, model.transition, model.stationary
        self.cash = (
            self.household["gross_return"] * self.grid[:, None] + self.household["w"] * model.income_levels
        )

    def utility(self, c: Array) -> Array:
        sigma = float(self.household["sigma"])
        with np.errstate(all="ignore"):
            return np.where(c > 0, np.log(c) if sigma == 1 else abs(c) ** (1 - sigma) / (1 - sigma), -np.inf)

    def future(self, next_value: Array | None) -> Array:
        """W(a', z). The last age has no next value, and may leave no debt."""
        future = np.zeros((self.n_assets, self.n_income))
        if next_value is None:
            future[: self.household["first_solvent"]] = -np.inf
        elif self.household["beta"] != 0:
            dead = np.isneginf(next_value)
            future = self.household["beta"] * np.einsum(
                "jk,zk->jz", np.where(dead, 0, next_value), self.transition
            )
            future[dead @ (self.transition.T != 0)] = -np.inf
        return future

    def solve(self) -> tuple[Array, Array]:
        """Value and policy, (age, asset, income)."""
        shape = (self.n_ages, self.n_assets, self.n_income)
        value, policy = np.empty(shape), np.empty(shape, np.int32)
        step = max(1, _BLOCK_CELLS // self.n_assets)
        kept: dict[tuple[int, int], Array] = {}
        for age in reversed(range(self.n_ages)):
            future = self.future(value[age + 1] if age + 1 < self.n_ages else None).T.copy()
            for z in range(self.n_income):
                for start in range(0, self.n_assets, step):
                    rows = slice(start, start + step)
                    utility = kept.get((z, start))
                    if utility is None:
                        utility = self.utility(self.cash[rows, z, None] - self.grid)
                        if keeps_utility(self.n_assets, self.n_income):
                            kept[z, start] = utility
                    with np.errstate(all="ignore"):
                        choices = utility + future[z]
                    policy[age, rows, z] = best = choices.argmax(axis=1)
                    value[age, rows, z] = choices[np.arange(len(best)), best]
        return value, np.where(np.isneginf(value), -1, policy)

    def late_values(self, assets: Array, incomes: Array) -> Array:
        """The values of a few states at the last age but one (or at the only age), in linear time."""
        future = self.future(None)
        if self.n_ages > 1:
            # With nothing to save for, the last age leaves the least that it may.
            least = np.append(self.grid, np.inf)[self.household["first_solvent"]]
            future = self.future(self.utility(self.cash - least))
        states = zip(assets, incomes, strict=True)
        return np.array([(self.utility(self.cash[i, z] - self.grid) + future[:, z]).max() for i, z in states])

    def birth_weights(self) -> Array:
        weights = np.zeros((self.n_assets + 1, self.n_income))
        node, share = self.household["birth_asset"], self.household["birth_share"]
        weights[node : node + 2] = np.outer([1 - share, share], self.stationary)
        return weights[:-1]

    def welfare(self, first_age: Array) -> float:
        weights = self.birth_weights()
        return float(weights[weights != 0] @ first_age[weights != 0])


def keeps_utility(n_assets: Array, n_income: Array) -> Array:
    """Whether all utilities fit in memory, to be computed once for all ages."""
    return 1.0 * n_assets * n_assets * n_income <= _KEPT_CELLS
