"""Saving and hours of work under wage risk: program 10.2 of Fehr and Kindermann (2018)."""

import math

import numpy as np

from verikernels import lifecycle as lc

# The authors' profile of wages, without its small kinks.
EFFICIENCY = np.interp(
    np.arange(80), [0, 10, 20, 30, 40, 43, 44], [1, 1.6952, 1.9606, 1.9777, 1.9007, 1.7048, 0]
)

# A law of the Gompertz-Makeham form, in place of their life table. A study can name any other.
SURVIVAL = np.exp(-0.0005 - 0.00002 * np.exp(0.1 * np.arange(21, 101)))


class Hours(lc.Problem):
    n_ages = lc.Parameter(80)
    beta = lc.Parameter(0.98)
    r = lc.Parameter(0.04)
    nu = lc.Parameter(0.335, "Weight of consumption against leisure", gt=0, lt=1)
    replacement_rate = lc.Parameter(0.5)
    efficiency = lc.Profile(EFFICIENCY, "The wage by age; 0 in retirement")
    survival = lc.Profile(SURVIVAL)
    n_assets = lc.Parameter(300)

    assets = lc.State(lc.Grid(0, 200, n_assets, curvature=3), initial=0)
    ability = lc.State(
        [-math.sqrt(0.242), math.sqrt(0.242)], initial={-math.sqrt(0.242): 0.5, math.sqrt(0.242): 0.5}
    )
    luck = lc.State(lc.AR1(0.985, math.sqrt(0.022), 7), initial=0)
    savings = lc.Choice(lc.Grid(0, 200, 20, curvature=3))
    hours = lc.Choice(lc.Grid(0, 0.9, 3))
    observe = ("assets", "consumption", "hours", "earnings")

    def wage(self):
        return self.efficiency[self.age] * math.exp(self.ability + self.luck)

    def pension(self):
        if self.efficiency[self.age] > 0:
            return 0
        return self.replacement_rate * 0.33 * self.efficiency.sum() / np.count_nonzero(self.efficiency)

    def earnings(self):
        return self.wage() * self.hours

    def consumption(self):
        return (1 + self.r) * self.assets + self.earnings() + self.pension() - self.savings

    def feasible(self):
        return self.consumption() > 0

    def utility(self):
        return -1 / (self.consumption() ** self.nu * (1 - self.hours) ** (1 - self.nu))

    def next_assets(self):
        return self.savings

    def next_ability(self):
        return self.ability
