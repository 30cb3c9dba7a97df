"""What the public functions return. Each array has a leading `model` axis if the `Model` is a batch."""

from dataclasses import KW_ONLY, dataclass

from verikernels._runtime.backends import Array, Backend


@dataclass(frozen=True)
class Certificate:
    verdict: Array
    """int8: `Verdict.PROVED` or `FAILED`; `UNCHECKED` if float64 lacks the range or digits for the model."""
    error_bound: Array
    """The most that any state's value can be off its age's Bellman equation, as a share of that age's
    largest finite |value|. Under 1e-10 is a proof. With continuous choices, it is the largest error in any
    state's conditions, as a share of its own consumption or value, and under 1e-8 is a proof. It is infinite
    for a malformed answer, and NaN if unchecked."""


@dataclass(frozen=True, kw_only=True)
class Moments:
    """Means by age are over the living; the rest weight each age by its survivors. See docs/lifecycle.md."""

    distribution: Array
    """(age, asset, income): where the living are at the start of each age. Each age sums to 1."""
    mean_assets: Array
    mean_consumption: Array
    mean_income: Array
    mean_transfers: Array
    wealth_gini: Array
    wealth_p10: Array
    wealth_p25: Array
    wealth_p50: Array
    wealth_p75: Array
    wealth_p90: Array
    wealth_p99: Array
    wealth_to_income: Array
    share_constrained: Array
    share_at_top: Array
    euler_error_mean: Array
    euler_error_max: Array
    mean_mpc: Array = None
    """This and the fields below run along age. They are None with `choice="grid"`."""
    mean_grid_lift: Array = None
    assets_p10: Array = None
    assets_p25: Array = None
    assets_p50: Array = None
    assets_p75: Array = None
    assets_p90: Array = None
    assets_p99: Array = None


@dataclass(frozen=True)
class Solution:
    """A solved model. `verify` reads the first three fields and, for continuous choices, the next three."""

    value: Array
    """float64 (age, asset, income); -inf where no choice is feasible. Assets are contiguous in memory."""
    policy: Array
    """int32, shaped as `value`: the index of the grid point at or below savings; -1 where value is -inf."""
    welfare: Array
    """The expected value at birth."""
    _: KW_ONLY
    savings: Array = None
    """float64, shaped as `value`: next assets; NaN where value is -inf. None with `choice="grid"`."""
    consumption: Array = None
    """As `savings`."""
    mpc: Array = None
    """As `savings`: the share of a small windfall that is consumed at once."""
    status: Array = None
    """int8: `Status.OK`; `INFEASIBLE` if a newborn can have no feasible choice; `ERROR` if the
    certificate finds that values leave float64's range, or that their rounding hides the best choice;
    `LIMIT` if the grid is too short or too coarse for continuous choices."""
    verdict: Array = None
    """As in `Certificate`, but `CHECKED` instead of `PROVED` where the status is `LIMIT`."""
    error_bound: Array = None
    """As in `Certificate`."""
    backend: Backend = "cpu"
    """Where the arrays are: "cuda" for CuPy arrays, and "cpu" for NumPy's."""
    moments: Moments | None = None
    """The moments, if they were asked for. The verdict then covers their accounting too."""
