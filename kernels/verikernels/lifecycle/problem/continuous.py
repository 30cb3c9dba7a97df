"""The discretised problem under `choice: continuous`. Solvers and verifiers each build it for themselves.

For one age and one z, let W(a') be the continuation value, and C(a') = W'(a')^(-1 / sigma) the consumption
at which the Euler equation holds. At a node, W comes from the next age's values, and W' from its consumption
by the envelope theorem. Between two knots C is linear in a', and W is linear in u(C). Both are exact where
the consumption function is linear.

Savings must be at least the borrowing limit, and more than the natural limit, at which some future that can
happen leaves nothing to consume or to bequeath. The larger of the two is the lowest choice. The knots are
the first knot and all the nodes above it. The first knot is the borrowing limit or, if that is higher, a
point just above the natural limit. C falls from there to 0 at the lowest choice. That piece is kept short
because C is nearly vertical in it where the worst future is unlikely. If the first knot is no node, the next
age's consumption is interpolated there, and W is integrated down from the node above.

A cash floor makes W' jump at places between the nodes. Sampling it at the nodes would then give errors of
first order, which add up over the ages. So before a floor that can bind, W' at each inner knot is scaled
until its integral over the knot's two cells is the rise of W, which the values give far more accurately.

The jumps of C are smeared over the cells around them, so its slope there is no propensity to consume. Before
a floor that can bind, the propensity at a node is instead C' / (1 + C'), where C' is the derivative of the
Euler equation, given the next age's propensities. It is 1 where W' is 0. A cell has the mean of its two
nodes' propensities, and the first cell that of its upper node. Both rules fade in with `floor_ahead`.

A household's candidates are the choices that meet the first-order conditions: each a' at which a' + C(a')
rises through its cash on hand, and each end of the range that it would like to pass. It takes the candidate
of the highest value u(c) + W(a'), and the lowest on ties. A concave problem has only one candidate.
"""

from typing import NamedTuple

from verikernels._runtime.backends import Array

NO_RETURN = 1e300
"""Stands for an infinite C, where saving earns nothing. Next to such a knot W is linear in a'."""
LEAST_MARGIN = 2.0**-46
"""Cash must exceed the lowest choice by this share of its size, so that rounding decides no feasibility."""
LEAST_OFFSET = 1e-6
"""The first knot lies (distance from a_min + this share of the grid) / (2 n_assets) above a natural limit."""
NEARLY_FLAT = 1e-3
"""Where (1 + sigma) times C's relative change over a cell is less, a series replaces differences of u(C)."""
SMALL_RISE, ROUNDED_RISE = 1e-3, 1e-6
"""The scaling of W' fades out where W rises by less than these shares of C W' and of |W|."""
MOST_SCALING = 0.5
"""W' is scaled by at most this share."""
NEAR_LOG = 0.05
"""Where sigma is this near 1, differences of u have too few digits, so W' is integrated with expm1."""
TIE = 2.0**-44
"""Cash within this share of C below a knot's a' + C belongs to the piece above, whatever rounding says."""
AT_LIMIT = 1e-12
"""Savings within this share of consumption from the borrowing limit count as at the limit."""
GROUP = 32
"""Euler errors are measured at the mean assets of the households on this many neighbouring nodes."""
ON_NODE = 1e-6
"""A mean within this share of a cell from a node is on it, so that rounding does not choose its cell."""


class Choices(NamedTuple):
    """An answer. Each array is (model, age, income, asset), and the last three are NaN where infeasible."""

    value: Array
    policy: Array
    savings: Array
    consumption: Array
    mpc: Array
