"""An epidemic in a closed population: the SIR model, solved by SciPy."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.integrate import solve_ivp

import verisweep


def keeps_its_invariant(rate, recovery, infected, susceptible):
    """Along any solution, I + S - (recovery / rate) log S stays the same."""
    invariant = infected + susceptible - recovery / rate * np.log(susceptible)
    return np.ptp(invariant) < 1e-6


@verisweep.checked_by(keeps_its_invariant)
def simulate(rate: Annotated[float, Field(gt=0)] = 0.3, recovery: float = 0.1, days: int = 200):
    def change(day, state):
        infections = rate * state[0] * state[1]
        return -infections, infections - recovery * state[1]

    solution = solve_ivp(change, (0, days), (0.999, 0.001), t_eval=np.arange(days + 1), rtol=1e-9, atol=1e-12)
    susceptible, infected = solution.y
    return {"peak": infected.max(), "infected": infected, "susceptible": susceptible}
