"""Overlapping generations in general equilibrium: program 11.1 of Fehr and Kindermann (2018).

A period is five years. The study finds the interest rate, the income tax and the labour supply at which the
three gaps at the end of the class are 0 on average.
"""

import math

import numpy as np

from verikernels import lifecycle as lc

EFFICIENCY = np.array([1, 1.3527, 1.6952, 1.8279, 1.9606, 1.9692, 1.9692, 1.9392, 1.9007, 0, 0, 0])
GROWTH, DEPRECIATION, NU = 1.01**5 - 1, 1 - (1 - 0.0823) ** 5, 0.335
COHORTS = (1 + GROWTH) ** -np.arange(12.0)
WORKERS = float(COHORTS[EFFICIENCY > 0].sum() / COHORTS.sum())
SPREAD = math.sqrt(0.23)


class Overlapping(lc.Problem):
    n_ages = 12
    beta = lc.Parameter(0.998**5)
    population_growth = GROWTH
    consumption_tax = lc.Parameter(0.075)
    replacement_rate = lc.Parameter(0.5)
    r = lc.Parameter(0.25)
    income_tax = lc.Parameter(0.2)
    labour = lc.Parameter(0.57, "Efficient hours a head, on which the pension depends")

    assets = lc.State(lc.Grid(0, 35, 1000, curvature=3), initial=0)
    ability = lc.State([-SPREAD, SPREAD], initial={-SPREAD: 0.5, SPREAD: 0.5})
    luck = lc.State(lc.AR1(0.98, math.sqrt(0.05), 5), initial=0)
    savings = lc.Choice(lc.Grid(0, 35, 12, curvature=3))
    observe = ("assets", "consumption", "hours", "asset_gap", "labour_gap", "budget_gap")

    def capital_ratio(self):
        return (0.36 * 1.6 / (self.r + DEPRECIATION)) ** (1 / 0.64)

    def output(self):
        return 1.6 * self.capital_ratio() ** 0.36 * self.labour

    def w(self):
        return 0.64 * self.output() / self.labour

    def productivity(self):
        return EFFICIENCY[self.age] * math.exp(self.ability + self.luck)

    def net_wage(self):
        payroll_tax = self.replacement_rate * (1 - WORKERS) / WORKERS
        return self.w() * self.productivity() * (1 - self.income_tax - payroll_tax)

    def unearned(self):
        """What is left of wealth and the pension after saving."""
        pension = self.replacement_rate * self.w() * self.labour / WORKERS if EFFICIENCY[self.age] == 0 else 0
        return (1 + self.r * (1 - self.income_tax)) * self.assets + pension - self.savings

    def hours(self):
        """From the first-order condition, which is quicker than a second choice."""
        return max(NU - (1 - NU) * self.unearned() / self.net_wage(), 0) if self.net_wage() > 0 else 0

    def consumption(self):
        return (self.unearned() + self.net_wage() * self.hours()) / (1 + self.consumption_tax)

    def feasible(self):
        return self.consumption() > 0 and self.hours() < 1

    def utility(self):
        return -1 / (self.consumption() ** NU * (1 - self.hours()) ** (1 - NU))

    def next_assets(self):
        return self.savings

    def next_ability(self):
        return self.ability

    def asset_gap(self):
        return self.assets - self.capital_ratio() * self.labour - 0.12 * self.output()

    def labour_gap(self):
        return self.productivity() * self.hours() - self.labour

    def budget_gap(self):
        income = self.w() * self.productivity() * self.hours() + self.r * self.assets
        spending = (0.19 + 0.12 * (self.r - GROWTH)) * self.output()
        return self.consumption_tax * self.consumption() + self.income_tax * income - spending
