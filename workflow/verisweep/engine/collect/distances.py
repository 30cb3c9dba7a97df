"""Each point's distance from the study's targets, from the outputs that results.h5 already holds."""

import math
from collections.abc import Sequence

import h5py
import numpy as np

from verikernels.parameters import Column
from verisweep.store.missing import minus
from verisweep.store.results_writer import ResultsGroup
from verisweep.study.targets import Target

_BLOCK_BYTES = 2**26


def add_distances(file: h5py.File, root: ResultsGroup, targets: Sequence[Target], eligible: Column) -> Column:
    """Store the distances and the targets, and name the best of the `eligible` points if there is one."""
    distance = np.zeros(len(eligible))
    for target in targets:
        if target.value:
            _add_misses(distance, file[target.output], target)
    root.add_column("distance", distance, "The root of the weighted sum of squared misses of the targets")
    if (candidates := np.flatnonzero(eligible & np.isfinite(distance))).size:
        file.attrs["best_point"] = candidates[distance[candidates].argmin()]

    columns: dict[str, tuple[list[object], str]] = {
        "output": ([t.output for t in targets for _ in t.value], "The output's name"),
        "at": ([" ".join(map(str, at)) for t in targets for at in t.at], "Its index along each dimension"),
        "value": ([value for t in targets for value in t.value], "The wanted value, in the output's units"),
        "weight": ([weight for t in targets for weight in t.weight], "The weight of its squared miss"),
    }
    group = ResultsGroup(file.create_group("targets"), "index", len(columns["at"][0]), "Number of the target")
    for name, (entries, description) in columns.items():
        group.add_column(name, np.array(entries, object if name in ("output", "at") else float), description)
    return distance


def _add_misses(distance: Column, dataset: h5py.Dataset, target: Target) -> None:
    at = np.array(target.at, int).T
    extent = at.max(axis=1, initial=0) + 1
    if (extent > dataset.shape[1:]).any():
        distance[:] = np.nan
        return
    step = max(1, _BLOCK_BYTES // (8 * math.prod(extent.tolist())))
    for rows in (slice(start, start + step) for start in range(0, len(distance), step)):
        found = dataset[(rows, *map(slice, extent))][(slice(None), *at)].reshape(-1, len(target.value))
        gaps = minus(dataset, found, np.array(target.value))
        with np.errstate(over="ignore"):
            # hypot cannot overflow on the way, but takes an infinity over a NaN.
            misses = np.column_stack([distance[rows], np.sqrt(target.weight) * gaps])
            distance[rows] = np.where(np.isnan(misses).any(axis=1), np.nan, np.hypot.reduce(misses, axis=1))
