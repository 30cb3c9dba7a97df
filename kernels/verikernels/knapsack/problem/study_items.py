"""The items and capacities of a study's points, from their file or their family."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels._parameters.file_or_family import cached_reading, cached_until_changed, require_instance
from verikernels._runtime.backends import Backend, to_backend, to_host
from verikernels._tables.source import Source
from verikernels.errors import InputError, within
from verikernels.interface import Reading
from verikernels.knapsack.api import generate
from verikernels.knapsack.formats.files import read_source
from verikernels.knapsack.problem.batch import Batch, Problems, gather, products
from verikernels.knapsack.records import Instance
from verikernels.parameters import Points, count, group_codes, is_absent, rows_by_code


def problems_of(points: Points, backend: Backend) -> Problems:
    if not points["file"][0]:
        return _generated(points, backend)
    items, capacities = _items_in_file(points)
    return gather(items, None, capacities, None, backend)


def _generated(points: Points, backend: Backend) -> Problems:
    """A family's items need none of the checks of `gather`: they are integers, and no sum overflows."""
    shape = (points["family"][0], points["n_items"][0], points["max_weight"])
    items = generate(*shape, instance_seed=points["instance_seed"], backend=backend)
    ratios, totals = points["capacity_ratio"], to_host(items.weights.sum(axis=1)).tolist()
    shares = products(np.nan_to_num(ratios), "capacity_ratio", totals)[0]
    given = np.nan_to_num(points["capacity"])
    limits = [
        np.where(is_absent(ratios), whole(given).astype(np.int64), shares) for whole in (np.floor, np.ceil)
    ]
    columns = to_backend(np.array([points["n_items"], *limits], np.int64), backend)
    profit_digits, weight_digits = np.zeros((2, count(points)), np.int64)
    return Problems(
        Batch(items.profits, items.weights, *columns), profit_digits, weight_digits, True, backend
    )


def _items_in_file(points: Points) -> tuple[list[Instance], list[Any]]:
    """Return the items and the capacities of a batch of points, in the form that `solve` takes."""
    file = points["file"][0]
    held = _read(Source.parse(file), points["format"][0] or None)[0]
    with within(file):
        require_instance(points["instance"].max(), len(held))
    items = [held[at] for at in points["instance"].tolist()]
    totals, digits = [one.weights.sum().item() for one in items], [one.weight_digits for one in items]
    capacities: list[Any] = [one.capacity for one in items]
    # A batch may mix all three ways of giving a capacity.
    ratios = points["capacity_ratio"]
    shares = products(np.nan_to_num(ratios), "capacity_ratio", totals)[0].tolist()
    for at, (given, by_ratio) in enumerate(zip(points["capacity"].tolist(), ~is_absent(ratios), strict=True)):
        if by_ratio:
            capacities[at] = Decimal(f"{shares[at]}e-{digits[at]}") if digits[at] else shares[at]
        elif not np.isnan(given):
            capacities[at] = given
        elif capacities[at] is None:
            raise InputError(f"{file} gives no capacity; set capacity or capacity_ratio in the study")
    return items, capacities


def sizes_of(points: Points) -> NDArray[np.float64]:
    """Return a (3, point) array: the instances in each point's file, its items, and its approximate capacity.

    A file that cannot be read counts as one empty instance; solving it will say why.
    """
    n = np.maximum(points["n_items"], 0).astype(float)
    held, total = np.ones(len(n)), 0.6 * n * np.maximum(points["max_weight"], 0)
    unit, own = np.ones(len(n)), np.zeros(len(n))
    for rows in rows_by_code(group_codes((points["file"], points["format"]), len(n))):
        if len(rows) and points["file"][rows[0]]:
            facts = _facts(Source.parse(points["file"][rows[0]]), points["format"][rows[0]])
            held[rows] = len(facts)
            chosen = np.clip(points["instance"][rows], 0, len(facts) - 1)
            n[rows], total[rows], unit[rows], own[rows] = facts[chosen].T
    given = np.where(is_absent(points["capacity"]), own, points["capacity"]) * unit
    by_ratio = np.minimum(points["capacity_ratio"], 2.0**62) * total
    return np.array([held, n, np.minimum(np.where(np.isnan(by_ratio), given, by_ratio), 2.0**62)])


def _describe(source: Source, form: str | None) -> Reading:
    instances, line = _read(source, form)
    return Reading(line, {"item": instances[0].labels} if instances[0].labels else {})


_read = cached_until_changed(1)(read_source)
# Revisions 1 and 2 read the same items from any file that is not refused now.
reading_of = cached_reading(_describe, revision=3)


@cached_until_changed(2**16)
def _facts(source: Source, form: str) -> NDArray[np.float64]:
    """Return each instance's item count, total weight, 10^weight_digits and capacity, as (instance, 4)."""
    with suppress(InputError):
        held = _read(source, form or None)[0]
        facts = [
            (len(one.weights), one.weights.sum(), 10**one.weight_digits, min(one.capacity or 0, 2**62))
            for one in held
        ]
        return np.array(facts, float)
    return np.array([[0.0, 0, 1, 0]])
