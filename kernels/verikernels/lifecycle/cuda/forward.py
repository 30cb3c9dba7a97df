"""Launches forward.cu."""

from pathlib import Path

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import CudaFunction
from verikernels.lifecycle.problem.device_tables import Uploaded
from verikernels.lifecycle.problem.long_rows import row_function, shared_bytes_for

_SOURCE = Path(__file__).with_name("forward.cu")
GIVE_BIRTH, MIX, SOLVE_EULER = (CudaFunction(_SOURCE, name) for name in ("give_birth", "mix", "solve_euler"))
MOVE, POOL, TALLY = (row_function(_SOURCE, name) for name in ("move", "pool", "tally"))
FUNCTIONS = (GIVE_BIRTH, MOVE, MIX, POOL, SOLVE_EULER, TALLY)

_TALLY_BLOCK = 128
_INCOME_TILE = 8


def carry(tables: Uploaded, policy: Array, mass: Array, pooled: Array, tallies: Array) -> None:
    """Fill `mass`, shaped as `policy`; `pooled`, (model, asset); and `tallies`, (model, age, column)."""
    cupy, batch, n_persistent = namespace("cuda"), tables.batch, tables.n_persistent
    n_models, n_ages, n_income, n_assets = policy.shape
    block = 128 if n_assets > 64 else 32
    spans = n_models * -(-n_assets // block)
    moved = cupy.empty((n_models, n_persistent, n_assets))
    GIVE_BIRTH(spans * n_income, block, batch, mass)
    for age in map(np.int32, range(n_ages - 1)):
        MOVE(spans * n_persistent, block, batch, policy, mass, moved, age)
        MIX(spans * -(-n_income // _INCOME_TILE), block, batch, moved, mass, age)
    POOL(spans, block, batch, mass, pooled)
    wanted = cupy.empty((n_models, n_ages, n_persistent, n_assets))
    SOLVE_EULER(spans * n_ages * -(-n_persistent // _INCOME_TILE), block, batch, policy, mass, wanted)
    shared_bytes = shared_bytes_for(n_assets * n_income)
    TALLY(n_models * n_ages, _TALLY_BLOCK, batch, policy, mass, wanted, tallies, shared_bytes=shared_bytes)
