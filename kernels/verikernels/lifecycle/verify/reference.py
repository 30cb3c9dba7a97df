"""Brute force in NumPy: every choice in every state, with no use of monotonicity."""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.lifecycle.problem.model import Model

_BLOCK_CELLS = 2**15
_KEPT_CELLS = 2**26


class BruteForce:
    """The Bellman equation of one model. Arrays are (asset, income)."""

    def __init__(self, model: Model) -> None:
        self._tables = model._tables
        (self.household,), (self.ages,) = self._tables.households, self._tables.ages
        self.n_ages, self.n_assets, self.n_income = model.shape
        self.grid, self.stationary = model.asset_grid, model.stationary

    def income(self, age: int) -> Array:
        now = self.ages[age]
        return now["pension"] + now["wage"] * self._tables.levels[now["levels"]]

    def own_means(self, age: int) -> Array:
        return self.household["gross_return"] * self.grid[:, None] + self.income(age)

    def cash(self, age: int) -> Array:
        return np.maximum(self.own_means(age), self.household["cash_floor"])

    def transition(self, age: int) -> Array:
        """(income at this age, income at the next)"""
        by_z = self._tables.transition[self.ages[age]["transition"]]
        return by_z.repeat(self.n_income // len(by_z), axis=0)

    def utility(self, c: Array) -> Array:
        sigma = float(self.household["sigma"])
        with np.errstate(all="ignore"):
            return np.where(c > 0, np.log(c) if sigma == 1 else abs(c) ** (1 - sigma) / (1 - sigma), -np.inf)

    def future(self, age: int, next_value: Array | None) -> Array:
        """W(a', income), which is -inf too where a' is not allowed. The last age has no next value."""
        now, beta = self.ages[age], self.household["beta"]
        future = np.zeros((self.n_assets, self.n_income))
        if beta != 0 and now["survival"] != 0 and next_value is not None:
            dead, transition = np.isneginf(next_value), self.transition(age)
            future = (
                beta * now["survival"] * np.einsum("jk,zk->jz", np.where(dead, 0, next_value), transition)
            )
            future[dead @ (transition.T != 0)] = -np.inf
        if beta != 0 and now["bequest_weight"] != 0:
            left = self.grid[:, None] + self.household["bequest_shift"]
            worth = np.where((left == 0) & (self.household["sigma"] < 1), 0, self.utility(left))
            future += beta * now["bequest_weight"] * worth
        future[: now["first_choice"]] = -np.inf
        return future

    def solve(self) -> tuple[Array, Array]:
        """Value and policy, (age, asset, income)."""
        shape = (self.n_ages, self.n_assets, self.n_income)
        value, policy = np.empty(shape), np.empty(shape, np.int32)
        step = max(1, _BLOCK_CELLS // self.n_assets)
        kept: dict[tuple[int, int], Array] = {}
        for age in reversed(range(self.n_ages)):
            future = self.future(age, value[age + 1] if age + 1 < self.n_ages else None).T.copy()
            cash = self.cash(age)
            if age + 1 < self.n_ages and (self.income(age) != self.income(age + 1)).any():
                kept.clear()
            for k in range(self.n_income):
                for start in range(0, self.n_assets, step):
                    rows = slice(start, start + step)
                    utility = kept.get((k, start))
                    if utility is None:
                        utility = self.utility(cash[rows, k, None] - self.grid)
                        if keeps_utility(self.n_assets, self.n_income):
                            kept[k, start] = utility
                    with np.errstate(all="ignore"):
                        choices = utility + future[k]
                    policy[age, rows, k] = best = choices.argmax(axis=1)
                    value[age, rows, k] = choices[np.arange(len(best)), best]
        return value, np.where(np.isneginf(value), -1, policy)

    def late_values(self, assets: Array, incomes: Array) -> Array:
        """The values of a few states at the last age but one (or at the only age)."""
        age = self.n_ages - 1
        future = self.future(age, None)
        if age:
            future = self.future(age - 1, self._last_values(self.cash(age), future[:, 0]))
        cash = self.cash(max(age - 1, 0))
        states = zip(assets, incomes, strict=True)
        return np.array([(self.utility(cash[i, k] - self.grid) + future[:, k]).max() for i, k in states])

    def _last_values(self, cash: Array, future: Array) -> Array:
        """At the last age a choice's value is concave in a', so bisection finds its peak."""
        first = np.append(future > -np.inf, True).argmax()
        if first == self.n_assets:
            return np.full(cash.shape, -np.inf)

        def worth(j: Array) -> Array:
            return self.utility(cash - self.grid[j]) + future[j]

        low = np.full(cash.shape, first)
        high = low if (future[first:] == future[first]).all() else np.full(cash.shape, self.n_assets - 1)
        while (open_ := low < high).any():
            middle = (low + high) // 2
            gains = open_ & (worth(middle + open_) > worth(middle))
            low, high = np.where(gains, middle + 1, low), np.where(gains, high, middle)
        return worth(low)

    def birth_weights(self) -> Array:
        weights = np.zeros((self.n_assets + 1, self.n_income))
        node, share = self.household["birth_asset"], self.household["birth_share"]
        weights[node : node + 2] = np.outer([1 - share, share], self.stationary)
        return weights[:-1]

    def welfare(self, first_age: Array) -> float:
        weights = self.birth_weights()
        return float(weights[weights != 0] @ first_age[weights != 0])


def keeps_utility(n_assets: Array, n_income: Array) -> Array:
    """Whether all utilities fit in memory, to be computed once for a run of ages with the same income."""
    return 1.0 * n_assets * n_assets * n_income <= _KEPT_CELLS
