"""The limits and constants of a ranking. The CUDA sources take their values from here."""

LONGEST_SIDE = 4096
LARGEST_K = 2**20
LARGEST_INTEGER_SUM = 2**48
"""The most that (rows + cols) times an integer cost may be. Sums and duals are then exact in float64."""
LARGEST_EXACT = 2.0**51
"""The verifier accepts no larger dual or excess for integers."""

FIRST_EDGES = 32
"""The first graph has at least this many edges with a positive slack, and each later one twice as many."""
NOISE = 2.0**-44
"""A slack under this share of its duals is only their rounding, and does not count as positive."""

SUM_ROUNDING = 2.0**-50
"""How far a total may lie below the one before it, as a share of their terms."""
DUAL_ROUNDING, EXCESS_ROUNDING = 2.0**-51, 2.0**-48
"""The verifier's allowance for one slack, as shares of the largest dual and of the list's largest excess."""
CLAIM_ROUNDING = 2.0**-44
"""How far claimed totals and duals may be off, as a share of their terms."""
