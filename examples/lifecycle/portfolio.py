"""How much to save, and how much of it in stocks. Money is in units of permanent income."""

from verikernels import lifecycle as lc


class Portfolio(lc.Problem):
    n_ages = lc.Parameter(20)
    patience = lc.Parameter(0.9)
    sigma = lc.Parameter(5.0, "Relative risk aversion", gt=1)
    bonds = lc.Parameter(1.02, "The safe gross return")
    log_return, return_risk = lc.Parameter(0.05), lc.Parameter(0.18)
    n_cash = lc.Parameter(400)

    cash = lc.State(lc.Grid(0.3, 30, n_cash, curvature=2), initial=1.0)
    savings = lc.Choice(lc.Grid(0, 30, 40, curvature=2))
    share = lc.Choice(lc.Grid(0, 1, 6))
    growth = lc.Shock(lc.LogNormal(-(0.1**2) / 2, 0.1, 3))
    stocks = lc.Shock(lc.LogNormal(log_return, return_risk, 3))
    income = lc.Shock(lc.LogNormal(-(0.2**2) / 2, 0.2, 3))
    observe = ("cash", "consumption", "share")

    def consumption(self):
        return self.cash - self.savings

    def feasible(self):
        return self.consumption() > 0

    def utility(self):
        return self.consumption() ** (1 - self.sigma) / (1 - self.sigma)

    def beta(self):
        """Permanent income scales all later utility."""
        return self.patience * self.growth ** (1 - self.sigma)

    def next_cash(self):
        return (
            self.savings * (self.bonds + self.share * (self.stocks - self.bonds)) / self.growth + self.income
        )
