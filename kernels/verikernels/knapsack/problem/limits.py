"""The limits that both back ends keep."""

from enum import IntEnum

MOST_ITEMS = 2**22
MOST_CURVE_ENTRIES, MOST_CURVE_CELLS = 2**28, 2**38
MOST_STATES = 2**30
PERIOD = 32
"""Steps between two saves of the states' trails."""
FIRST_WORK = 2**22
"""States that the search may merge in its first turn."""
SURE_CELLS = 10**9
"""The verifier solves any rest of up to this many items times capacity."""
MOST_CUTS = 64
"""The most cutting-plane steps in one search for a bound's multiplier."""
MARGIN = 1 + 1e-8
"""The verifier uses floats only to choose which sums to skip. This factor covers their rounding errors."""


class Ending(IntEnum):
    """Why a solver stopped."""

    FINISHED = 0
    OUT_OF_TIME = 1
    OUT_OF_MEMORY = 2
    OUT_OF_WORK = 3
    """Only between turns."""
