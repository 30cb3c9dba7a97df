"""Social security in general equilibrium, after Conesa and Krueger (1999).

The study finds the interest rate, the bequest a head and the labour supply at which the three gaps at the
end of the class are 0 on average.
"""

import numpy as np

from verikernels import lifecycle as lc

# The authors' profile of wages, without its small kinks.
EFFICIENCY = np.interp(
    np.arange(66), [0, 10, 20, 30, 40, 44, 45], [1, 1.6952, 1.9606, 1.9777, 1.9007, 1.6396, 0]
)
GROWTH, DEPRECIATION, GAMMA = 0.011, 0.06, 0.42

# A law of the Gompertz-Makeham form, in place of their life table. A study can name any other.
SURVIVAL = np.exp(-0.0005 - 0.00002 * np.exp(0.1 * np.arange(21, 87)))


class SocialSecurity(lc.Problem):
    n_ages = 66
    beta = lc.Parameter(0.97)
    population_growth = GROWTH
    efficiency = lc.Profile(EFFICIENCY, "The wage by age; 0 in retirement")
    survival = lc.Profile(SURVIVAL)
    replacement_rate = lc.Parameter(0.5)
    low, high = lc.Parameter(0.73, "Low productivity"), lc.Parameter(1.27, "High productivity")
    low_stays, high_stays = lc.Parameter(0.82), lc.Parameter(0.82)
    r = lc.Parameter(0.055)
    transfer = lc.Parameter(0.03, "Accidental bequests a head")
    labour = lc.Parameter(0.57, "Efficient hours a head, on which the pension depends")

    assets = lc.State(lc.Grid(0, 100, 400, curvature=2.5), initial=0)
    is_high = lc.State([0, 1], transition=[[low_stays, 1 - low_stays], [1 - high_stays, high_stays]])
    savings = lc.Choice(lc.Grid(0, 100, 12, curvature=2.5))
    observe = ("assets", "consumption", "hours", "asset_gap", "labour_gap", "bequest_gap")

    def capital_ratio(self):
        return (0.36 / (self.r + DEPRECIATION)) ** (1 / 0.64)

    def w(self):
        return 0.64 * self.capital_ratio() ** 0.36

    def workers(self):
        """Their share of the population."""
        size, working, everyone = 1.0, 0.0, 0.0
        for efficiency, survival in zip(self.efficiency, self.survival, strict=True):
            working, everyone = working + size * (efficiency > 0), everyone + size
            size *= survival / (1 + GROWTH)
        return working / everyone

    def productivity(self):
        return self.efficiency[self.age] * (self.high if self.is_high else self.low)

    def net_wage(self):
        return self.w() * self.productivity() * (1 - self.replacement_rate * (1 / self.workers() - 1))

    def pension(self):
        return (
            self.replacement_rate * self.w() * self.labour / self.workers() if self.productivity() == 0 else 0
        )

    def unearned(self):
        return (1 + self.r) * (self.assets + self.transfer) + self.pension() - self.savings

    def hours(self):
        return max(GAMMA - (1 - GAMMA) * self.unearned() / self.net_wage(), 0) if self.net_wage() > 0 else 0

    def consumption(self):
        return self.unearned() + self.net_wage() * self.hours()

    def feasible(self):
        return self.consumption() > 0 and self.hours() < 1

    def utility(self):
        return -1 / (self.consumption() ** GAMMA * (1 - self.hours()) ** (1 - GAMMA))

    def next_assets(self):
        return self.savings

    def asset_gap(self):
        """Capital is the assets of the living, before they inherit."""
        return self.assets - self.capital_ratio() * self.labour

    def labour_gap(self):
        return self.productivity() * self.hours() - self.labour

    def bequest_gap(self):
        return (1 - self.survival[self.age]) * self.savings / (1 + GROWTH) - self.transfer
