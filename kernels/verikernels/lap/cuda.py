"""Launches the solver. A problem's size alone picks its method; nothing here waits for the device.

A problem of up to 64 rows is solved in one launch of dense.cu. A larger one is first solved among its
rows' cheapest columns (forest.cu) and screened against the full matrix (screen.cu), a few times over. If
that does not suit a large square one, auction.cu finds duals for it. A launch that a problem does not need
returns at once, and dense.cu finishes whatever is left.
"""

from collections.abc import Iterator

import numpy as np

from verikernels.backends import Array, namespace
from verikernels.compiling import address, device_limits, struct
from verikernels.lap.launch import Group, group, share_rows, variants
from verikernels.lap.problems import Problems
from verikernels.lap.records import Answers, Certificate

_FEW_ROWS = 64
_BLOCK_ROWS, _BLOCK_COLS = 1024, 1280
_BLOCK_CANDIDATES, _TEAM_CANDIDATES = 8, 12
_TEAM_BLOCK, _AUCTION_BLOCK = 128, 256
_BLOCK_PASSES, _TEAM_PASSES = 2, 4
_PROGRESS_BYTES = 216
_STATIC_SHARED_BYTES = 2048
_NULL = np.uint64(0)

BEGIN = variants("screen.cu", "begin")
SCREEN = variants("screen.cu", "screen")
FOREST_IN_BLOCK = variants("forest.cu", "forest", _BLOCK_CANDIDATES, "true")
FOREST_IN_TEAM = variants("forest.cu", "forest", _TEAM_CANDIDATES, "false", cooperative=True)
AUCTION = variants("auction.cu", "auction", cooperative=True)
DENSE = {held: variants("dense.cu", "dense", held) for held in (1, 2, 4, 8, 16, 0)}
"""By the columns that a thread holds in registers."""
FUNCTIONS = [
    f
    for by_dtype in (BEGIN, SCREEN, FOREST_IN_BLOCK, FOREST_IN_TEAM, AUCTION, *DENSE.values())
    for f in by_dtype.values()
]


def solve(problems: Problems, warm: Answers | None, answers: Answers, certificate: Certificate) -> None:
    out = struct(*map(address, (*answers, certificate.verdict, certificate.duality_gap)))
    for part in _groups(problems):
        workspace = progress = overflow = None
        if warm is not None or part.shorter > _FEW_ROWS:
            workspace, progress = _prepare(problems, part, warm)
        held, block = dense_shape(part.shorter, part.longer)
        shared_bytes = (8 * part.shorter + 16 * part.longer) * bool(held)
        if warm is None and part.longer <= 32:
            held, shared_bytes = 1, shared_bytes + 8 * part.shorter * part.longer
        if not held:
            overflow = namespace("cuda").empty(part.count * (8 * part.shorter + 40 * part.longer), np.uint8)
        arguments = (part.batch, _pointer(workspace), _pointer(progress), out, _pointer(overflow))
        DENSE[held][problems.dtype](part.count, block, *arguments, shared_bytes=shared_bytes)


def _pointer(array: Array | None) -> Array:
    return _NULL if array is None else array


def dense_shape(shorter: int, longer: int) -> tuple[int, int]:
    """Columns held by a thread, and the block size."""
    if longer <= 64:
        return 2, 32
    held = 4 if longer <= 2048 else 8 if longer <= 4096 else 16
    if longer > 8192 or 8 * shorter + 16 * longer + _STATIC_SHARED_BYTES > device_limits().shared_bytes:
        return 0, 1024
    return held, 32 * -(-longer // (32 * held))


def _groups(problems: Problems) -> Iterator[Group]:
    """Problems that take the same method, with sides within a factor of two of each other."""
    if problems.sizes is None:
        yield group(problems)
        return
    shorter, longer = problems.sizes.min(axis=1), problems.sizes.max(axis=1)
    short_octave, long_octave = (
        np.frexp(np.maximum(side, least) - 1)[1] for side, least in ((shorter, _FEW_ROWS), (longer, 32))
    )
    kinds = (short_octave * 32 + long_octave) * 2 + (longer > _BLOCK_COLS)
    for kind in np.unique(kinds):
        yield group(problems, np.flatnonzero(kinds == kind))


def _prepare(problems: Problems, part: Group, warm: Answers | None) -> tuple[Array, Array]:
    """Duals, and as much of the matching as candidates give. Returns the workspace and the progress."""
    cupy, dtype, n, m = namespace("cuda"), problems.dtype, part.shorter, part.longer
    workspace = cupy.empty(part.count * (56 * m + (16 + 12 * _TEAM_CANDIDATES) * n) + 8, np.uint8)
    progress = cupy.zeros(part.count * _PROGRESS_BYTES, np.uint8)
    state = (part.batch, workspace, progress)
    start = struct(0, 0, 0) if warm is None else struct(*map(address, warm[:3]))
    BEGIN[dtype](part.count * -(-m // 32), 1024 if n > _BLOCK_ROWS else 128, *state, start)

    in_block = n <= _BLOCK_ROWS and m <= _BLOCK_COLS
    blocks = -(-n // _TEAM_BLOCK)
    # A team's blocks must all be resident. Any device holds four of this size on each multiprocessor.
    teams = 4 * device_limits().multiprocessors // max(blocks, 1)
    passes = 0 if n <= _FEW_ROWS else _BLOCK_PASSES if in_block else _TEAM_PASSES if teams else 0
    screen_grid, share = share_rows(part.count, n)
    for done in range(passes + 1):
        count = 0 if done == passes else _BLOCK_CANDIDATES if in_block else _TEAM_CANDIDATES
        SCREEN[dtype](screen_grid, 128, *state, np.int32(done), np.int32(count), share)
        if count and in_block:
            FOREST_IN_BLOCK[dtype](
                part.count, 32 * -(-n // 32), *state, *map(np.int32, (done, 0, 1)), shared_bytes=32 * m
            )
        elif count:
            for first in range(0, part.count, teams):
                grid = min(teams, part.count - first) * blocks
                FOREST_IN_TEAM[dtype](grid, _TEAM_BLOCK, *state, *map(np.int32, (done, first, blocks)))
    if n > _BLOCK_ROWS:
        # The launch bounds of auction.cu leave room for two blocks on each multiprocessor.
        resident = 2 * device_limits().multiprocessors
        for first in range(0, part.count, resident):
            count = min(resident, part.count - first)
            blocks = resident // count
            AUCTION[dtype](count * blocks, _AUCTION_BLOCK, *state, *map(np.int32, (first, blocks)))
    return workspace, progress
