"""The limits that both back ends obey. The CUDA sources take their values from here."""

from enum import IntEnum

from verikernels._runtime.backends import Backend, free_bytes

MOST_ITEMS = 2**22
MOST_CURVE_ENTRIES, MOST_CURVE_CELLS = 2**28, 2**38
MOST_STATES = 2**30
PERIOD = 32
"""The number of steps between two saves of the states' trails."""
FIRST_WORK = 2**22
"""The number of states that the search may merge in its first turn."""
NEAR_BREAK = 8
"""Packs are opened if there is one within this many entries of the break item, or as efficient as those."""
TIGHT_SHARE = 64
"""The number of items is nearly fixed if another number would miss or pass by under one part in this many."""
SURE_CELLS = 10**9
"""The verifier always finishes its search if the unfixed items times the capacity is at most this."""
FEW_FREE = 64
"""The verifier searches under hinted prices only if the plain ones leave more items free than this.

Under a μ two items cost nothing to flip, and trading their copies may take longer than trying a few items.
"""
SPARE_SUMS = 2**22
"""The number of sums that the verifier tries on a problem that it is not required to finish."""
MOST_SUMS = 2**30
"""It then tries twice as many sums as the solver merged states, up to this."""
MOST_CUTS = 64
"""The most cutting-plane steps in one search for a bound's multiplier."""
MARGIN = 1 + 1e-8
"""Floats only choose which sums to skip. This factor covers their rounding errors."""
_SHARES_OF_MEMORY = {"cpu": 0.7, "cuda": 0.8}


def bytes_for_states(backend: Backend, most_bytes: float, n_searches: int = 1) -> float:
    """Return the memory that each of these searches may take at the same time, within the user's limit."""
    return min(most_bytes, _SHARES_OF_MEMORY[backend] * free_bytes(backend) / max(n_searches, 1))


class Ending(IntEnum):
    """Why a solver stopped."""

    FINISHED = 0
    OUT_OF_TIME = 1
    OUT_OF_MEMORY = 2
    OUT_OF_WORK = 3
    """One turn of the search used up its work. A finished call never ends with this."""
    OUT_OF_PRECISION = 4
    """Only HiGHS ends with this."""
    PAUSED = 5
    """A launch's time was up, and the next launch goes on. A finished call never ends with this."""
