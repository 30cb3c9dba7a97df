"""Saving for retirement under income risk: the built-in model, restated."""

import math

from verikernels import lifecycle as lc


class Saving(lc.Problem):
    n_ages = lc.Parameter(40)
    retirement_age = lc.Parameter(30)
    beta = lc.Parameter(0.96, "Discount factor")
    sigma = lc.Parameter(2.0, "Relative risk aversion", gt=1)
    r = lc.Parameter(0.03)
    pension = lc.Parameter(0.4)

    assets = lc.State(lc.Grid(0, 50, 500, curvature=3), initial=0)
    z = lc.State(lc.AR1(0.9, 0.15, 5))
    savings = lc.Choice(lc.Grid(0, 50, 20, curvature=3))
    observe = ("assets", "consumption")

    def income(self):
        return math.exp(self.z) if self.age < self.retirement_age else self.pension

    def consumption(self):
        return (1 + self.r) * self.assets + self.income() - self.savings

    def feasible(self):
        return self.consumption() > 0

    def utility(self):
        return self.consumption() ** (1 - self.sigma) / (1 - self.sigma)

    def next_assets(self):
        return self.savings
