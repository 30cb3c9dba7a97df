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


class Ending(IntEnum):
    """Why a solver stopped. problem.cuh has the same numbers."""

    FINISHED = 0
    OUT_OF_TIME = 1
    OUT_OF_MEMORY = 2
    OUT_OF_WORK = 3
    """Only between turns."""
