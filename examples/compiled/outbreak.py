"""A stochastic epidemic in a town, day by day: the chain-binomial SIR model."""

import math

import numpy as np

import verisweep


@verisweep.compiled
def simulate(
    r0: float = 2.0, infectious_days: float = 5.0, population: int = 10_000, days: int = 150, *, rng
):
    susceptible, infected, curve = population - 3, 3, np.zeros(days)
    recovery = 1 - math.exp(-1 / infectious_days)
    for day in range(days):
        risk = 1 - math.exp(-r0 * recovery * infected / population)
        cases = rng.binomial(susceptible, risk)
        susceptible -= cases
        infected += cases - rng.binomial(infected, recovery)
        curve[day] = infected
    share = 1 - susceptible / population
    return {"share_infected": share, "is_major": share > 0.05, "peak": curve.max(), "curve": curve}
