"""The models that lifecycle_own.py times."""

import math
from typing import ClassVar

from verikernels import lifecycle as lc


class Portfolio(lc.Problem):
    """Cash over permanent income, with 300 savings, 51 risky shares and 125 draws at each of 80 ages."""

    n_ages = 80
    patience = lc.Parameter(0.96)
    sigma = lc.Parameter(5.0)

    cash = lc.State(lc.Grid(0.05, 60, 300, curvature=2), initial=1.0, capped=True)
    savings = lc.Choice(lc.Grid(0, 60, 300, curvature=2), refine=False)
    share = lc.Choice(lc.Grid(0, 1, 51), refine=False)
    growth = lc.Shock(lc.LogNormal(0, 0.1, 5))
    stocks = lc.Shock(lc.Normal(1.06, 0.157, 5))
    income = lc.Shock(lc.LogNormal(0, 0.27, 5))
    observe = ("cash", "share")

    def feasible(self) -> bool:
        return self.savings < self.cash

    def utility(self) -> float:
        return (self.cash - self.savings) ** (1 - self.sigma) / (1 - self.sigma)

    def beta(self) -> float:
        return self.patience * self.growth ** (1 - self.sigma)

    def next_cash(self) -> float:
        return min(self.savings * (1.02 + self.share * (self.stocks - 1.02)) / self.growth + self.income, 60)


class Retirement(lc.Problem):
    """Iskhakov and others (2017), with 1,000 points of wealth and 5,000 of savings."""

    n_ages = 10
    beta = lc.Parameter(0.98)

    wealth = lc.State(lc.Grid(1, 400, 1000), initial=50.0)
    retired = lc.State([0, 1], initial=0)
    savings = lc.Choice(lc.Grid(0, 400, 5000), refine=False)
    work = lc.Choice([0, 1])
    observe = ("wealth", "work")

    def feasible(self) -> bool:
        return self.savings < self.wealth and not (self.retired and self.work)

    def utility(self) -> float:
        return math.log(self.wealth - self.savings) - self.work

    def next_wealth(self) -> float:
        return self.savings + 20 * self.work

    def next_retired(self) -> float:
        return 1 - self.work


class Original(lc.Problem):
    """The built-in model with the original benchmark's settings."""

    n_ages = 10
    beta = lc.Parameter(0.97)
    sigma = lc.Parameter(2.0)

    assets = lc.State(lc.Grid(0.1, 4, 1500), initial=0.1, capped=True)
    z = lc.State(lc.AR1(0.99, 0.02058, 15, tauchen_width=1.5))
    savings = lc.Choice(lc.Grid(0.1, 4, 1500), refine=False, capped=True)
    observe = ("assets",)
    monotone: ClassVar = {"savings": "assets"}

    def income(self) -> float:
        return 5 * math.exp(self.z)

    def consumption(self) -> float:
        return 1.07 * self.assets + self.income() - self.savings

    def feasible(self) -> bool:
        return self.consumption() > 0

    def utility(self) -> float:
        return self.consumption() ** (1 - self.sigma) / (1 - self.sigma)

    def next_assets(self) -> float:
        return self.savings
