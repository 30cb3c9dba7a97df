"""Profiles by age, and policy and value functions."""

from collections.abc import Iterator, Sequence

import numpy as np

from verikernels.pictures import (
    Axis,
    Curve,
    Curves,
    Example,
    Missing,
    Picture,
    curves_of,
    own_length,
    thinned,
)

_PROFILES = {"mean_assets": "Assets", "mean_consumption": "Consumption", "mean_income": "Income"}
_N_AGES = 5


def pictures(examples: Sequence[Example]) -> Iterator[Picture]:
    arrays = examples[0].arrays
    if "mean_assets" in arrays:
        for name, noun in _PROFILES.items():
            axes = Axis("age, from 0"), Axis(f"{name} (goods)")
            yield Curves(f"{noun} by age", *axes, curves_of(examples, name), caption="Means of the living.")
    else:
        yield Missing("Profiles by age", output="moments")
    if "savings" in arrays:
        yield _by_assets(examples[0], "savings", "Policy function", "next assets (goods)")
    elif "policy" in arrays:
        yield _by_assets(examples[0], "policy", "Policy function", "next assets (goods)")
    else:
        yield Missing("Policy functions", output="savings")
    if "value" in arrays:
        yield _by_assets(examples[0], "value", "Value function", "value (utils)")


def shown_ages(n_ages: float) -> list[int]:
    """The few ages that get a curve of their own, evenly spaced from the first to the last."""
    return [*np.unique(np.linspace(0, n_ages - 1, _N_AGES).astype(int)).tolist()]


def _by_assets(example: Example, name: str, title: str, label: str) -> Curves:
    grid, income = example.arrays["asset_grid"][:], own_length(example.arrays["income_levels"]) // 2
    n_shown, reach = int(example.scalars["n_assets"]), ""
    # Most of a grid that is long enough for everyone is nearly empty.
    if "assets_p99" in example.arrays and not np.isnan(tops := example.arrays["assets_p99"][:]).all():
        n_shown = min(n_shown, int(np.count_nonzero(grid <= np.nanmax(tops))) + 2)
        reach = " Assets end at the highest 99th percentile of any age."
    part, curves = thinned(n_shown), []
    for age in shown_ages(example.scalars["n_ages"]):
        values = example.arrays[name][age, part, income]
        if name == "policy":
            values = np.where(values >= 0, grid[np.nan_to_num(values).astype(int)], np.nan)
        curves.append(Curve(f"age {age}", grid[part], values))
    if name != "value":
        curves.append(Curve("assets unchanged", grid[part], grid[part], "guide"))
    caption = f"In the middle income state ({income}), for {example.label}.{reach}"
    return Curves(title, Axis("assets (goods)"), Axis(label), curves, caption=caption)
