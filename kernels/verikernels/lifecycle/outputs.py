"""What a study can store of a model."""

from verikernels.interface import Output
from verikernels.lifecycle.problem.moments import QUANTILES

BY_STATE = ("value", "policy", "distribution")
_STATES = ("age", "asset", "income")

# Description, dimensions and units.
_MOMENTS: dict[str, tuple[str, tuple[str, ...], str]] = {
    "mean_assets": ("Mean assets of the living at the start of an age", ("age",), "goods"),
    "mean_consumption": ("Mean consumption of the living", ("age",), "goods"),
    "mean_income": ("Mean earnings after tax, or pension", ("age",), "goods"),
    "mean_transfers": ("Mean of what cash_floor adds", ("age",), "goods"),
    "wealth_gini": ("Gini coefficient of assets in the population", (), "1"),
    **{
        name: (f"The lowest assets that {level:.0%} of the population do not exceed", (), "goods")
        for name, level in QUANTILES.items()
    },
    "wealth_to_income": ("The population's assets over its income", (), "1"),
    "share_constrained": ("Share that chooses the borrowing limit, the last age left out", (), "1"),
    "share_at_top": ("Share that holds a_max; above 0 the grid is too short", (), "1"),
    "euler_error_mean": ("Mean relative error of consumption in the Euler equation, off the limits", (), "1"),
    "euler_error_max": ("The largest such error", (), "1"),
}
MOMENTS = tuple(_MOMENTS)

OUTPUTS = {
    "welfare": Output("Expected value at birth", units="utils"),
    "error_bound": Output(
        "The certificate's bound, as a share of an age's largest finite |value|", varies=True
    ),
    "value": Output("Value; -inf where no choice is feasible", dims=_STATES, units="utils", on_request=True),
    "policy": Output(
        "Index of next assets; -1 where no choice is feasible", "int32", _STATES, on_request=True, varies=True
    ),
    "distribution": Output("Share of an age's living in each state", dims=_STATES, on_request=True),
    "asset_grid": Output("Assets", dims=("asset",), units="goods", on_request=True, comes_with=BY_STATE),
    "income_levels": Output("Income over the wage", dims=("income",), on_request=True, comes_with=BY_STATE),
    **{
        name: Output(
            text, "float64", dims, units, on_request=True, comes_with=("moments", "distribution", *MOMENTS)
        )
        for name, (text, dims, units) in _MOMENTS.items()
    },
    "late_values": Output("Values of a few states late in life", dims=("witness",), witness=True),
}
