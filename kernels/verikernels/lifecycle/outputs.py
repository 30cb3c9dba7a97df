"""What a study can store of a model."""

from dataclasses import replace

from verikernels.interface import Output
from verikernels.lifecycle.problem.moments import QUANTILES, QUANTILES_BY_AGE

FLOWS = ("savings", "consumption", "mpc")
BY_STATE = ("value", "policy", "distribution", *FLOWS)
VARIANCES = ("chain_variance", "process_variance")
FURTHER_MOMENTS = ("mean_mpc", "mean_grid_lift", *QUANTILES_BY_AGE)
# Where the consumption function is linear, these are nothing but rounding.
_RESIDUALS = ("euler_error_mean", "euler_error_max")
_STATES = ("age", "asset", "income")

# Description, dimensions and units.
_MOMENTS: dict[str, tuple[str, tuple[str, ...], str]] = {
    "mean_assets": ("Mean assets of the living at the start of an age", ("age",), "goods"),
    "mean_consumption": ("Mean consumption of the living", ("age",), "goods"),
    "mean_income": ("Mean earnings after tax, or pension", ("age",), "goods"),
    "mean_transfers": ("Mean of what cash_floor adds", ("age",), "goods"),
    "mean_mpc": ("Mean propensity of the living to consume a windfall", ("age",), "1"),
    "mean_grid_lift": ("Mean assets added to keep households on feasible grid points", ("age",), "goods"),
    **{
        name: (f"The lowest assets that {level:.0%} of an age's living do not exceed", ("age",), "goods")
        for name, level in zip(QUANTILES_BY_AGE, QUANTILES.values(), strict=True)
    },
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
    "error_bound": Output("The largest relative error that the certificate finds", varies=True),
    "chain_variance": Output("Variance of persistent log income in the Markov chain"),
    "process_variance": Output("The variance that rho and sigma_persistent ask for"),
    "value": Output("Value; -inf where no choice is feasible", dims=_STATES, units="utils", on_request=True),
    "policy": Output(
        "Index of the grid point at or below savings; -1 where no choice is feasible",
        "int32",
        _STATES,
        on_request=True,
        varies=True,
    ),
    "savings": Output(
        "Next assets; NaN where no choice is feasible", dims=_STATES, units="goods", on_request=True
    ),
    "consumption": Output("Consumption", dims=_STATES, units="goods", on_request=True),
    "mpc": Output(
        "Share of a small windfall that is consumed at once", dims=_STATES, on_request=True, varies=True
    ),
    # Under a cash floor, rounding moves about 1e-9 of the households between the closest grid points.
    "distribution": Output(
        "Share of an age's living in each state", dims=_STATES, on_request=True, varies=True
    ),
    "asset_grid": Output("Assets", dims=("asset",), units="goods", on_request=True, comes_with=BY_STATE),
    "income_levels": Output("Income over the wage", dims=("income",), on_request=True, comes_with=BY_STATE),
    **{
        name: Output(
            text,
            "float64",
            dims,
            units,
            on_request=True,
            comes_with=("moments", "distribution", *MOMENTS),
            varies=name in _RESIDUALS,
        )
        for name, (text, dims, units) in _MOMENTS.items()
    },
    "late_values": Output("Values of a few states late in life", dims=("witness",), witness=True),
}

GRID_OUTPUTS = {
    **OUTPUTS,
    **{name: replace(OUTPUTS[name], varies=False) for name in (*_RESIDUALS, "distribution")},
    **{
        name: replace(OUTPUTS[name], on_request=True, comes_with=group)
        for group in (VARIANCES, FURTHER_MOMENTS)
        for name in group
    },
}
"""Studies with `choice: grid` alone store what revision 2 did, so that they can reuse its points."""
