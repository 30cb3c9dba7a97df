"""One row of words for each point, with its parameters and tables. Compiled code reads it as `given`."""

from typing import NamedTuple

import numpy as np

from verikernels._compiler.value_types import to_words
from verikernels.lifecycle.own_model.description.declarations import Grid, Profile
from verikernels.lifecycle.own_model.description.tables import Arrays, Tables
from verikernels.parameters import Column, count

_BUCKETS_A_POINT = 2


class Place(NamedTuple):
    start: int
    shape: tuple[int, ...]
    kind: type


Places = dict[str, Place]
"""Under a parameter's name, or under AXIS.ARRAY."""


def packed(tables: Tables) -> tuple[Column, Places]:
    """The points must share a `Shape`."""
    definition, size, columns = tables.definition, count(tables.points), dict[str, Column]()
    for name, parameter in definition.parameters.items():
        if not isinstance(parameter, Profile):
            columns[name] = tables.points[name].astype(definition.fields[name][0])
    columns["seed"] = tables.points["seed"]
    for name, part in tables.parts.items():
        values = part.values
        if name in definition.states and isinstance(definition.states[name].values, Grid):
            values = [own | _finder(own["nodes"]) for own in values]
        for key in values[0]:
            columns.setdefault(
                name if key == "value" else f"{name}.{key}",
                np.array([own[key] for own in values])[part.codes],
            )
    places, start = Places(), 0
    for name, column in columns.items():
        places[name] = Place(start, column.shape[1:], type(column.flat[0].item()))
        start += column[0].size
    return np.hstack(
        [to_words(np.ascontiguousarray(column)).reshape(size, -1) for column in columns.values()]
    ), places


def _finder(nodes: Column) -> Arrays:
    """Tables that find a value's cell. The grid's range is cut into equal buckets, each with its first cell.

    A node's bucket is computed just as the compiled code computes a value's, so rounding cannot mislead it.
    """
    n_buckets = _BUCKETS_A_POINT * len(nodes)
    scale = n_buckets / (nodes[-1] - nodes[0])
    buckets = np.minimum(((nodes - nodes[0]) * scale).astype(np.int64), n_buckets - 1)
    first = np.searchsorted(buckets, np.arange(n_buckets + 1)) - 1
    return {
        "scale": np.array(scale),
        "first_cells": first.clip(0, len(nodes) - 2),
        "slopes": 1 / np.diff(nodes),
    }
