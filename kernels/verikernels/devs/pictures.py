"""Observables over time, and maps of the cells' final states."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from verikernels.pictures import (
    Axis,
    Curve,
    Curves,
    Example,
    Floats,
    Maps,
    Missing,
    Picture,
    own_length,
    thinned,
)

_MOST_PANELS, _MOST_ALONG_SIDE = 3, 100
_BOOKKEEPING = ("due", "pending")
"""The internal states of every `Cell`, which are not drawn."""


def pictures(examples: Sequence[Example]) -> Iterator[Picture]:
    arrays = examples[0].arrays
    if "sample_time" not in arrays:
        yield Missing("Curves over time", parameter="sample_interval")
    if not any(name.startswith("shape_") for name in arrays):
        yield Missing("Maps of the cells, if the model has a grid", output="final_states")
    for name, array in arrays.items():
        if array.dims == ("sample",) and name != "sample_time":
            yield _over_time(examples, name)
    for name, array in arrays.items():
        title = array.dims[0].removesuffix("_component")
        state = name.removeprefix(f"final_{title}_")
        if f"shape_{title}" in arrays and state not in _BOOKKEEPING:
            yield from _maps(examples, name, title, state)


def _over_time(examples: Sequence[Example], name: str) -> Curves:
    curves, observable = [], name.removesuffix("_series")
    for example in examples:
        part = thinned(own_length(times := example.arrays["sample_time"]))
        curves.append(Curve(example.label, times[part], example.arrays[name][part]))
    return Curves(f"{observable} over time", Axis("time"), Axis(observable), curves)


def _maps(examples: Sequence[Example], name: str, title: str, state: str) -> Iterator[Maps]:
    shapes = [(example, example.arrays[f"shape_{title}"][:]) for example in examples]
    grids = [(example, shape[shape > 0].astype(int).tolist()) for example, shape in shapes]
    grids = [(example, shape) for example, shape in grids if len(shape) > 1]
    grids = grids[thinned(len(grids), _MOST_PANELS)]
    panels = [(example.label, _plane(example, name, shape)) for example, shape in grids]
    if any(len(np.unique(values)) > 1 for _, values in panels):
        caption = "The first coordinate runs down, and the second across."
        if any(len(shape) > 2 for _, shape in grids):
            caption += " The others are at their middles."
        if any(max(shape[:2]) > _MOST_ALONG_SIDE for _, shape in grids):
            caption += f" At most {_MOST_ALONG_SIDE} evenly spaced cells are drawn along a side."
        yield Maps(f"{title}: {state} at the end", panels, caption=caption)


def _plane(example: Example, name: str, shape: list[int]) -> Floats:
    step, depth = thinned(max(shape[:2]), _MOST_ALONG_SIDE).step, math.prod(shape[2:])
    middle = sum(size // 2 * math.prod(shape[at + 1 :]) for at, size in enumerate(shape) if at > 1)
    width = shape[1] * depth
    starts = range(0, shape[0] * width, step * width)
    return np.stack([example.arrays[name][start + middle : start + width : step * depth] for start in starts])
