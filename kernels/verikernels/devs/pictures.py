"""Observables over time, the tallies' histograms, and the cells' states as films and as final maps."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from verikernels.devs.problem.cells import BOOKKEEPING
from verikernels.pictures import (
    Axis,
    Curve,
    Curves,
    Example,
    Film,
    Floats,
    Histogram,
    Lazy,
    Maps,
    Missing,
    Picture,
    own_length,
    thinned,
)

_MOST_PANELS, _MOST_ALONG_SIDE, _MOST_FRAMES = 3, 100, 40
_CELLS_IN_A_FILM = 80_000
"""Even a film of noise then leaves room in the report for the other pictures."""


def pictures(examples: Sequence[Example]) -> Iterator[Picture]:
    arrays = examples[0].arrays
    if "sample_time" not in arrays:
        yield Missing("Curves over time", parameter="sample_interval")
    if not any(name.startswith("shape_") for name in arrays):
        yield Missing("Maps of the cells, if the model has a grid", output="final_states")
    elif not any(name.startswith("states_") for name in arrays) and _has_grid(examples[0]):
        yield Missing("A film of the cells", output="state_series")
    for name, array in arrays.items():
        if name.startswith("states_") and len(array.dims) == 2:
            yield from _film(examples[0], name)
    for name in arrays:
        if name.endswith("_histogram") and f"{name.removesuffix('_histogram')}_edges" in arrays:
            yield _histogram(examples[0], name.removesuffix("_histogram"))
    series = [name for name, array in arrays.items() if array.dims == ("sample",) and name != "sample_time"]
    yield from (_over_time(examples, name) for name in series)
    for name, array in arrays.items():
        title = array.dims[0].removesuffix("_component")
        state = name.removeprefix(f"final_{title}_")
        if f"shape_{title}" in arrays and state not in BOOKKEEPING:
            yield from _maps(examples, name, title, state)


def _shape(example: Example, title: str) -> list[int]:
    """The shape of a class's components. It is empty if it was not kept."""
    shape = example.arrays[f"shape_{title}"][:] if f"shape_{title}" in example.arrays else np.zeros(0)
    return shape[shape > 0].astype(int).tolist()


def _has_grid(example: Example) -> bool:
    return any(
        len(_shape(example, name[len("shape_") :])) > 1
        for name in example.arrays
        if name.startswith("shape_")
    )


def _histogram(example: Example, tally: str) -> Histogram:
    """A bin that has no end is drawn as wide as a mean one."""
    edges = example.arrays[f"{tally}_edges"][:]
    edges = edges[~np.isnan(edges)]
    counts, finite = example.arrays[f"{tally}_histogram"][: len(edges) - 1], edges[np.isfinite(edges)]
    low, high = (finite[0], finite[-1]) if len(finite) else (0, 0)
    width = (high - low) / max(len(finite) - 1, 1) or 1
    caption = f"For {example.label}."
    if outside := example.scalars.get(f"{tally}_count", 0) - counts.sum():
        caption += f" {outside:,.0f} value(s) lie outside the bins."
    return Histogram(
        f"The values of {tally}", Axis(tally), edges.clip(low - width, high + width), counts, caption=caption
    )


def _film(example: Example, name: str) -> Iterator[Film]:
    array, title = example.arrays[name], example.arrays[name].dims[1].removesuffix("_component")
    if len(shape := _shape(example, title)) < 2 or "sample_time" not in example.arrays:
        return
    times = example.arrays["sample_time"]
    n_samples = own_length(times)
    samples = np.linspace(0, n_samples - 1, min(n_samples, _MOST_FRAMES)).round().astype(int).tolist()
    side = min(math.isqrt(_CELLS_IN_A_FILM // max(len(samples), 1)), _MOST_ALONG_SIDE)
    frames = [
        (f"time {float(times[at]):g}", _plane(partial(_cells_at, array, at), shape, side)) for at in samples
    ]
    if any(not np.array_equal(values, frames[0][1], equal_nan=True) for _, values in frames):
        caption = (
            f"For {example.label}, at {len(samples)} of {n_samples:,} samples. {_caption([shape], side)}"
        )
        yield Film(f"{title}: {name.removeprefix(f'states_{title}_')} over time", frames, caption=caption)


def _cells_at(array: Lazy, sample: int, cells: slice) -> Floats:
    return array[sample, cells]


def _over_time(examples: Sequence[Example], name: str) -> Curves:
    curves, observable = [], name.removesuffix("_series")
    for example in examples:
        part = thinned(own_length(times := example.arrays["sample_time"]))
        curves.append(Curve(example.label, times[part], example.arrays[name][part]))
    return Curves(f"{observable} over time", Axis("time"), Axis(observable), curves)


def _maps(examples: Sequence[Example], name: str, title: str, state: str) -> Iterator[Maps]:
    grids = [(example, shape) for example in examples if len(shape := _shape(example, title)) > 1]
    grids = grids[thinned(len(grids), _MOST_PANELS)]
    panels = [
        (one.label, _plane(one.arrays[name].__getitem__, shape, _MOST_ALONG_SIDE)) for one, shape in grids
    ]
    if any(len(np.unique(values)) > 1 for _, values in panels):
        caption = _caption([shape for _, shape in grids], _MOST_ALONG_SIDE)
        yield Maps(f"{title}: {state} at the end", panels, caption=caption)


def _caption(shapes: list[list[int]], side: int) -> str:
    caption = "The first coordinate runs down, and the second across."
    if any(len(shape) > 2 for shape in shapes):
        caption += " The others are at their middles."
    if any(max(shape[:2]) > side for shape in shapes):
        caption += f" At most {side} evenly spaced cells are drawn along a side."
    return caption


def _plane(read: Callable[[slice], Floats], shape: list[int], side: int) -> Floats:
    step, depth = thinned(max(shape[:2]), side).step, math.prod(shape[2:])
    middle = sum(size // 2 * math.prod(shape[at + 1 :]) for at, size in enumerate(shape) if at > 1)
    width = shape[1] * depth
    starts = range(0, shape[0] * width, step * width)
    return np.stack([read(slice(start + middle, start + width, step * depth)) for start in starts])
