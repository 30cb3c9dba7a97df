"""Launches lottery.cu."""

from pathlib import Path

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels.lifecycle.cuda.forward import POOL
from verikernels.lifecycle.problem.continuous import Choices
from verikernels.lifecycle.problem.device_tables import Uploaded, pointers
from verikernels.lifecycle.problem.long_rows import row_function, shared_bytes_for
from verikernels.lifecycle.problem.moments import QUANTILES

_SOURCE = Path(__file__).with_name("lottery.cu")
FUNCTIONS = ADVANCE, TALLY, FIND_QUANTILES = tuple(
    row_function(_SOURCE, name) for name in ("advance", "tally", "find_quantiles")
)

_BLOCK = 128


def carry(
    tables: Uploaded,
    choices: Choices,
    first_savings: Array,
    mass: Array,
    pooled: Array,
    tallies: Array,
    quantiles: Array,
) -> None:
    """Fill `mass`, shaped as the choices; `pooled`, (model, asset); and two arrays (model, age, column).

    `first_savings`, (model, income), is what newborns save.
    """
    cupy, batch, arrays = namespace("cuda"), tables.batch, pointers(*choices)
    n_models, n_ages, n_income, n_assets = mass.shape
    n_rows, n_slabs = n_models * tables.n_persistent, n_models * n_ages
    levels = cupy.asarray([*QUANTILES.values()])
    moved, lifts = [*cupy.empty((2, n_rows, n_assets))], cupy.empty((n_slabs, n_income))
    shared_bytes = shared_bytes_for(n_assets * n_income)
    for age in range(n_ages):
        arrive = moved[1 - age % 2] if age else first_savings
        arguments = batch, arrays, arrive, moved[age % 2], mass, lifts, np.int32(age)
        ADVANCE(n_rows, _BLOCK, *arguments, shared_bytes=shared_bytes)
    by_age = cupy.empty((n_slabs, n_assets))
    TALLY(n_slabs, _BLOCK, batch, arrays, mass, lifts, by_age, tallies, shared_bytes=shared_bytes)
    FIND_QUANTILES(-(-n_slabs // 64), 64, batch, by_age, levels, quantiles, np.int64(n_slabs))
    POOL(n_models * -(-n_assets // _BLOCK), _BLOCK, batch, mass, pooled)
