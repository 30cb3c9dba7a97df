"""A batch's parameters and tables as words. Compiled code reads a point's row of them as `given`.

A row has the point's parameters, and for each declaration the distance from the row to its tables. The tables
follow the last row, and points that have the same tables share them.
"""

import math
from typing import NamedTuple

import numpy as np

from verikernels._compiler.value_types import to_words
from verikernels.lifecycle.own_model.description.declarations import Grid, Profile
from verikernels.lifecycle.own_model.description.tables import Arrays, Tables
from verikernels.parameters import Column, count

_BUCKETS_A_POINT = 4
_LEAST_OFFSET = 2.0**-40


class Place(NamedTuple):
    entry: int
    """In the row: that of a parameter, or that of the distance to a declaration's tables."""
    start: int | None
    """Among those tables."""
    shape: tuple[int, ...]
    kind: type


Places = dict[str, Place]
"""Under a parameter's name, or under AXIS.ARRAY."""


class Given(NamedTuple):
    words: Column
    n_points: int
    row_words: int


def packed(tables: Tables) -> tuple[Given, Places]:
    """The points must share a `Shape`."""
    definition, size, places = tables.definition, count(tables.points), Places()
    columns = {
        name: tables.points[name].astype(definition.fields[name][0])
        for name, parameter in definition.parameters.items()
        if not isinstance(parameter, Profile)
    } | {"seed": tables.points["seed"]}
    rows = np.empty((size, len(columns) + len(tables.parts)), np.int64)
    for entry, (name, column) in enumerate(columns.items()):
        places[name] = Place(entry, None, (), type(column[0].item()))
        rows[:, entry] = to_words(np.ascontiguousarray(column))
    pieces, end, row_starts = [rows.ravel()], rows.size, np.arange(size) * rows.shape[1]
    for entry, (name, part) in enumerate(tables.parts.items(), len(columns)):
        values, n_words = part.values, 0
        if name in definition.states and isinstance(definition.states[name].values, Grid):
            values = [own | _finder(own["nodes"]) for own in values]
        for key, array in values[0].items():
            place = Place(entry, n_words, array.shape, type(array.flat[0].item()))
            places.setdefault(name if key == "value" else f"{name}.{key}", place)
            n_words += array.size
        pieces += [to_words(array.ravel()) for own in values for array in own.values()]
        rows[:, entry] = end + part.codes * n_words - row_starts
        end += len(values) * n_words
    return Given(np.concatenate(pieces), *rows.shape), places


def _finder(nodes: Column) -> Arrays:
    """Tables that find a value's cell, by way of its bucket.

    A bucket is given by the leading bits of the value plus `offset`. Buckets thus widen as the cells of a
    curved grid do, and nearly all hold at most one node. The cell is then the bucket's entry of `cells`, or
    the next. Other buckets have the entry -1. A node's bucket is computed just as the compiled code computes
    a value's, so rounding cannot mislead it.
    """
    widths, n_buckets = np.diff(nodes), _BUCKETS_A_POINT * len(nodes)
    share = min(max(widths[0] / widths[-1], _LEAST_OFFSET), 1)
    offset = max(share * (nodes[-1] - nodes[0]), _LEAST_OFFSET * abs(nodes[0])) - nodes[0]
    bits = (nodes + offset).view(np.int64) >> 32
    shift = max(math.ceil(math.log2(max(bits[-1] - bits[0], 1) / (n_buckets - 2))), 0)
    buckets = (bits[1:-1] >> shift) - (first := bits[0] >> shift)
    counts = np.bincount(buckets, minlength=n_buckets)
    cells = np.minimum(counts.cumsum() - counts, max(len(nodes) - 3, 0))
    return {
        "slopes": 1 / widths,
        "offset": np.array(offset),
        "shift": np.array(shift),
        "first_bucket": np.array(first),
        "cells": np.where(counts > 1, -1, cells),
    }
