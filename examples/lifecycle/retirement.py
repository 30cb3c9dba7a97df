"""When to retire: the model of Iskhakov, Jørgensen, Rust and Schjerning (2017) that has a closed form."""

import math

from verikernels import lifecycle as lc


class Retirement(lc.Problem):
    n_ages = lc.Parameter(20)
    beta = lc.Parameter(0.98)
    wage = lc.Parameter(20.0)
    disutility = lc.Parameter(1.0)

    wealth = lc.State(lc.Grid(0.1, 500, 1000, curvature=2), initial=50.0)
    retired = lc.State([0, 1], initial=0)
    savings = lc.Choice(lc.Grid(0, 500, 500, curvature=2))
    work = lc.Choice([0, 1])
    observe = ("wealth", "consumption", "work")

    def consumption(self):
        return self.wealth - self.savings

    def feasible(self):
        return (
            self.consumption() > 0 and not (self.retired and self.work) and self.next_wealth() >= self.least()
        )

    def least(self):
        """The grid's first point, which keeps the value from being extrapolated."""
        return 0.1 if self.age < self.n_ages - 1 else 0

    def utility(self):
        return math.log(self.consumption()) - self.disutility * self.work

    def next_wealth(self):
        return self.savings + self.wage * self.work

    def next_retired(self):
        return 1 - self.work
