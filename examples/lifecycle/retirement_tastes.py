"""Retirement under extreme-value taste shocks (Iskhakov, Jørgensen, Rust and Schjerning, 2017)."""

import math

from verikernels import lifecycle as lc


class RetirementWithTastes(lc.Problem):
    n_ages = lc.Parameter(10)
    beta = lc.Parameter(0.95)
    r = lc.Parameter(0.05)
    sigma = lc.Parameter(1.95)
    disutility = lc.Parameter(0.35)
    taste_scale = lc.Parameter(0.2)

    wealth = lc.State(lc.Grid(0.001, 75, 1000, curvature=2), initial={2.0: 0.5, 10.0: 0.5})
    retired = lc.State([0, 1], initial=0)
    savings = lc.Choice(lc.Grid(0, 70, 200, curvature=2))
    work = lc.Choice([0, 1])
    observe = ("wealth", "consumption", "work")

    def consumption(self):
        return self.wealth - self.savings

    def feasible(self):
        return self.consumption() > 0 and not (self.retired and self.work)

    def utility(self):
        return (self.consumption() ** (1 - self.sigma) - 1) / (1 - self.sigma) - self.disutility * self.work

    def wage(self):
        """It is paid a year after the work. The first age is 20."""
        years = 21 + self.age
        return math.exp(0.75 + 0.04 * years - 0.0002 * years**2)

    def next_wealth(self):
        return max((1 + self.r) * self.savings + self.wage() * self.work, 0.001)

    def next_retired(self):
        return 1 - self.work
