"""Profiles by age, and policy and value functions, found by the names of a model's outputs."""

from collections.abc import Iterator, Sequence

from verikernels.lifecycle.pictures import shown_ages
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


def is_of_own_model(example: Example) -> bool:
    return "living" in example.arrays


def pictures(examples: Sequence[Example]) -> Iterator[Picture]:
    arrays = examples[0].arrays
    for output in arrays:
        if output.startswith("mean_") and output != "mean_value":
            name = output.removeprefix("mean_")
            axes = Axis("age, from 0"), Axis(name)
            yield Curves(f"{name} by age", *axes, curves_of(examples, output), caption="Means of the living.")
    if not (policies := [output for output in arrays if output.startswith("policy_")]):
        yield Missing("Policy functions", output="policy")
    for output in policies:
        name = output.removeprefix("policy_")
        yield _by_state(examples[0], output, f"Policy for {name}", name)
    if "value" in arrays:
        yield _by_state(examples[0], "value", "Value function", "value (utils)")


def _by_state(example: Example, output: str, title: str, label: str) -> Curves:
    """Along the longest state. Each other one is at its middle value, or the lower of two."""
    array = example.arrays[output]
    grids = {name: (grid := example.arrays[f"{name}_grid"])[: own_length(grid)] for name in array.dims[1:]}
    along = max(grids, key=lambda name: len(grids[name]))
    at = {name: (len(grid) - 1) // 2 for name, grid in grids.items() if name != along}
    part, n_ages = thinned(len(grids[along])), own_length(example.arrays["living"]) or array.shape[0]
    curves = [
        Curve(f"age {age}", grids[along][part], array[(age, *(at.get(name, part) for name in grids))])
        for age in shown_ages(n_ages)
    ]
    where = "".join(f", with {name} = {grids[name][k]:.3g}" for name, k in at.items())
    return Curves(title, Axis(along), Axis(label), curves, caption=f"For {example.label}{where}.")
