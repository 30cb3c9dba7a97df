"""What the public functions return. Each array has a leading `model` axis if the `Model` is a batch."""

from dataclasses import KW_ONLY, dataclass

from verikernels._runtime.backends import Array, Backend


@dataclass(frozen=True)
class Certificate:
    verdict: Array
    """int8: `Verdict.PROVED` or `FAILED`; `UNCHECKED` if float64 lacks the range or digits for the model."""
    error_bound: Array
    """The most that any state's value can be off its age's Bellman equation, as a share of that age's
    largest finite |value|. Under 1e-10 is a proof. Infinite for a malformed answer; NaN if unchecked."""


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


@dataclass(frozen=True)
class Solution:
    """A solved model. `verify` reads only the first three fields."""

    value: Array
    """float64 (age, asset, income); -inf where no choice is feasible. Assets are contiguous in memory."""
    policy: Array
    """int32, shaped as `value`: the index of next assets, the lowest on ties; -1 where value is -inf."""
    welfare: Array
    """The expected value at birth."""
    _: KW_ONLY
    status: Array = None
    """int8: `Status.OK`; `INFEASIBLE` if a newborn can have no feasible choice; `ERROR` if the
    certificate finds that values leave float64's range, or that their rounding hides the best choice."""
    verdict: Array = None
    """As in `Certificate`."""
    error_bound: Array = None
    """As in `Certificate`."""
    backend: Backend = "cpu"
    """Where the arrays are: "cuda" for CuPy arrays, and "cpu" for NumPy's."""
    moments: Moments | None = None
    """The moments, if they were asked for. The verdict then covers their accounting too."""
