"""The limits and tolerances of the assignment problem. The CUDA sources take their values from here."""

LONGEST_SIDE = 2**24
LARGEST_FLOAT = 1e300
LARGEST_INTEGER = 1_400_000_000_000_000_000
"""Three times the widest range of costs must fit in int64."""
MUST_MATCH = LARGEST_INTEGER + 1
"""Stands for infinity among the unmatched costs of integer problems."""
FAR_COSTS = 1024.0
"""Unmatched costs that are this many times the pairs' costs would round those away."""
LEAST_CAP = 2.0**-1022
"""The lowest cap on unmatched costs, which unmatched/solve.py explains."""
ROOMY_INTEGER = 2**40
ROOMY_FLOAT = 1e200
"""Costs above these two leave no headroom for scaling or warm starts, so they get the plain search."""
LARGEST_INTEGER_START = 2.0**42
"""The largest dual that a warm start may bring to integer costs."""

FEW_ROWS = 64
"""Problems with at most this many rows are solved by the plain search."""
LONG_PATH, MOST_DOUBLINGS, MOST_PHASES, ROUNDING_BITS = 16, 24, 40, 50
"""These control epsilon scaling, which cpu/dense.py explains."""

TOLERANCE = 1e-10
"""The relative duality gap that the verifier allows for float costs."""
